// The tokens of a song's description and lyrics.
#pragma once

#include "io/tokenizers/tokenizer.h"

namespace tachy::music3 {

// The texts as the model reads them, from UTF-8: a description without Markdown, and lyrics whose tags, such as
// "[verse]", are in lower case and on lines of their own. The first throws if the Markdown is nested too deeply.
std::string clean_description(std::string_view description);
std::string clean_lyrics(std::string_view lyrics);

class PromptTokenizer {
 public:
  // Of a diffusers folder.
  explicit PromptTokenizer(const std::filesystem::path& folder);

  // Both are UTF-8. Throws if the description is blank, or if they are too long.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view description, std::string_view lyrics) const;

 private:
  io::Tokenizer tokenizer_;
};

}  // namespace tachy::music3
