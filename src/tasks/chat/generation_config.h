// How a Hugging Face folder wants its model sampled and stopped.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/tokenizers/tokenizer.h"
#include "tasks/chat/logit_rules.h"
#include "tasks/chat/token_source.h"

namespace tachy {

struct GenerationConfig {
  Sampling sampling;
  bool samples = false;  // As in transformers, a model that does not say so is greedy.
  float min_p = 0;
  LogitRules rules;
  std::vector<int32_t> end_tokens;
  std::vector<std::string> stop_strings;
  std::optional<int64_t> max_new_tokens;
  std::optional<int64_t> max_length;  // Of prompt and reply.
  std::vector<std::string> warnings;  // Of keys that transformers does not know either.
};

// From generation_config.json, or without that file from config.json. Throws for a key that would change transformers'
// reply and is not applied. Without end tokens there, they are those of config.json, or else the tokenizer's.
GenerationConfig read_generation_config(const std::filesystem::path& folder, const io::Tokenizer& tokenizer);

}  // namespace tachy
