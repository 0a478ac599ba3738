// What Qwen3-VL reads: a label and an image for each key frame, and then the user's text, without a chat template.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "io/tokenizers/tokenizer.h"

namespace tachy::h3 {

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<int64_t> images;  // The first row of each image. A marker stands before its rows, and another after them.
};

class PromptTokenizer {
 public:
  // Of the tokenizer's own folder.
  explicit PromptTokenizer(const std::filesystem::path& folder);

  // Throws if the text is blank or too long.
  [[nodiscard]] Prompt encode(std::string_view text, int64_t images, int64_t image_rows) const;

 private:
  void append(std::string_view text, std::vector<int32_t>& tokens) const;

  io::Tokenizer qwen_;
  io::AddedTokens markup_;  // Such as "<d>" before dialogue. Unlike Qwen's control tokens, it is meant to be typed.
};

// For the tools: so many tokens of text, after the images.
Prompt made_up_prompt(int64_t tokens, int64_t images, int64_t image_rows, int64_t vocabulary);

}  // namespace tachy::h3
