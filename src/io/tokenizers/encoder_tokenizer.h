// The tokenizers of CLIP and T5. As in transformers, a folder gives only their tables: the steps are their own,
// whatever its tokenizer.json says.
#pragma once

#include <filesystem>
#include <functional>
#include <unordered_map>

#include "io/tokenizers/added_tokens.h"
#include "io/tokenizers/text_steps.h"
#include "io/tokenizers/tokenizer_config.h"

namespace tachy::io {

class EncoderTokenizer {
 public:
  // The tokens around a text.
  struct Frame {
    std::optional<int32_t> start;
    int32_t end = 0;
    int32_t padding = 0;
  };

  // From tokenizer.json, or else vocab.json and merges.txt.
  static EncoderTokenizer clip(const std::filesystem::path& folder);
  // From tokenizer.json, or else spiece.model.
  static EncoderTokenizer t5(const std::filesystem::path& folder);

  // Without the frame. Text that spells an added token becomes that token. Throws unless the text is UTF-8.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;
  [[nodiscard]] const Frame& frame() const { return frame_; }
  // Of a token from `encode`. They may be part of a character.
  [[nodiscard]] std::string bytes_of(int32_t token) const { return decode_(pieces_.at(token)); }

 private:
  explicit EncoderTokenizer(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // These two need `normalizers_` and `pieces_`.
  void add(const AddedToken& added);
  // Returns its id, and adds it unless it has been.
  int32_t add_special(AddedToken special);

  [[nodiscard]] std::string normalized(std::string_view text) const { return words_of(text, normalizers_).front(); }

  std::filesystem::path folder_;
  Frame frame_;
  AddedTokens added_;
  std::vector<TextStep> normalizers_;
  AddedTokens added_when_normalized_;
  std::vector<TextStep> splitters_;
  std::function<void(std::string_view word, std::vector<int32_t>& tokens)> model_;
  std::unordered_map<int32_t, std::string> pieces_;
  std::function<std::string(const std::string& piece)> decode_;
};

}  // namespace tachy::io
