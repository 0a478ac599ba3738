// A `tokenizer.json` with a BPE model, as Gemma's, Qwen's and Llama 3's are. Its post-processor is not applied: a chat
// template supplies those tokens. Letters, digits and composition follow the Unicode version of PCRE2 and utf8proc.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "io/bpe.h"
#include "io/text_steps.h"

namespace tachy::io {

class Tokenizer {
 public:
  // What becomes of text that spells a special token. A user's text must stay text.
  enum class Specials : uint8_t { as_text, as_tokens };

  // Throws, naming it, for whatever would change the tokens and is not supported.
  explicit Tokenizer(const std::filesystem::path& path);

  // Throws unless the text is UTF-8.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text, Specials specials) const;
  // They may be part of a character. Empty for an id without a piece, as a padded vocabulary has.
  [[nodiscard]] std::string bytes_of(int32_t token) const;

 private:
  struct Added {
    std::string text;
    int32_t token = 0;
    bool is_special = false;
  };
  struct File;

  explicit Tokenizer(const File& file);
  [[nodiscard]] const Added* added_at(std::string_view text) const;
  void encode_plain(std::string_view text, std::vector<int32_t>& tokens) const;

  std::vector<TextStep> steps_;
  std::function<std::string(const std::string&)> decode_;
  Bpe model_;
  std::unordered_map<int32_t, std::string> pieces_;
  std::unordered_map<char, std::vector<Added>> added_;  // By their first byte, the longest first.
};

}  // namespace tachy::io
