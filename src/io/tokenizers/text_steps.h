// What a `tokenizer.json` does to text before its model sees it, and to pieces to get text back.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/json.h"

namespace tachy::io {

// Appends what one word becomes.
using TextStep = std::function<void(const std::string& word, std::vector<std::string>& words)>;
// What all the steps in turn make of a text, which must be UTF-8.
std::vector<std::string> words_of(std::string_view text, const std::vector<TextStep>& steps);

// The steps of a Sequence, which it has under `key`, or else the one step.
std::vector<Json> steps_of(const std::optional<Json>& step, const char* key);

// These throw, naming it, for a step that is not supported.
std::vector<TextStep> read_normalizer(const Json& file);
std::vector<TextStep> read_pre_tokenizer(const Json& file);
// The tokens that the file's post_processor puts before a text, and after it.
std::pair<std::vector<int32_t>, std::vector<int32_t>> read_post_processor(const Json& file);
// From a piece to its bytes, by the file's decoder.
std::function<std::string(const std::string&)> read_decoder(const Json& file);

}  // namespace tachy::io
