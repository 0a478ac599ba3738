// The JSON caption that Cosmos3 was trained on, and its tokens.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizers/chat_template.h"
#include "models/cosmos3/network.h"

namespace tachy::cosmos3 {

// The bytes that Python's json.dumps gives. Throws if there is no such viewpoint, or if the prompt is not UTF-8.
std::string write_caption(std::string_view prompt, std::string_view viewpoint, const WindowShape& shape, double fps);

class CaptionTokenizer {
 public:
  // Of a diffusers folder. Throws if its pipeline adds a system prompt.
  explicit CaptionTokenizer(const std::filesystem::path& folder);

  // As a user's turn in the checkpoint's chat template. Throws if they are more than a model takes.
  [[nodiscard]] std::vector<int32_t> encode(const std::string& caption) const;

 private:
  io::ChatTemplate template_;
  io::Tokenizer tokenizer_;
};

}  // namespace tachy::cosmos3
