// The prompt is one turn of a user: the images, and then the task.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "tasks/policy/processing/policy_tokenizer.h"

namespace tachy::groot {

// Without the images' own tokens, which the graph puts between their markers. `formalizes` takes the capitals and the
// punctuation from the task.
std::vector<int32_t> prompt_tokens(const PolicyTokenizer& tokenizer, std::string_view task, int64_t images,
                                   bool formalizes);
// How many of them stand before the first marker.
int64_t opening_length(const PolicyTokenizer& tokenizer);

// Throws if a tokenizer's folder has a chat template that writes another prompt.
void check_chat_template(const std::filesystem::path& folder);

}  // namespace tachy::groot
