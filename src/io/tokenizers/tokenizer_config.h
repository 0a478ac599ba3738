// What transformers keeps beside a tokenizer's vocabulary: in tokenizer_config.json, and in the files that it replaced.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"

namespace tachy::io {

// A token that is found in a text before the rest is split. Whether it takes the spaces beside it along is not kept.
struct AddedToken {
  std::string text;
  int32_t token = -1;
  bool normalized = false;  // Whether it is sought in the normalised text.
};

class TokenizerConfig {
 public:
  // Throws if the tokenizer would cut or pad a text at its start.
  explicit TokenizerConfig(const std::filesystem::path& folder);

  [[nodiscard]] const Json& json() const { return json_; }
  // Such as "pad_token", still without its id.
  [[nodiscard]] AddedToken special(const std::string& role, const std::string& otherwise) const;
  // `file` is the folder's tokenizer.json, if it has one.
  [[nodiscard]] std::vector<AddedToken> added_tokens(const std::optional<Json>& file) const;

 private:
  std::filesystem::path folder_;
  Json json_;
};

// An empty object if the folder has no tokenizer_config.json.
Json read_tokenizer_config(const std::filesystem::path& folder);

// The special tokens that have a name, such as "bos_token". One that the files set to null has no text.
std::map<std::string, std::optional<std::string>> named_special_tokens(const std::filesystem::path& folder,
                                                                       const Json& config);

}  // namespace tachy::io
