// How a Hugging Face folder wants its model sampled and stopped.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "io/tokenizers/tokenizer.h"
#include "tasks/chat/token_source.h"

namespace tachy {

struct GenerationConfig {
  Sampling sampling;
  bool samples = false;  // As in transformers, a model that does not say so is greedy.
  std::vector<int32_t> end_tokens;
  std::vector<std::string> warnings;  // Of settings that change the reference's replies, and are not applied.
};

// From generation_config.json. Without end tokens there, they are those of config.json, or else the tokenizer's.
GenerationConfig read_generation_config(const std::filesystem::path& folder, const io::Tokenizer& tokenizer);

}  // namespace tachy
