#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/policy/processing/policy_tokenizer.h"

namespace tachy {

enum class PromptFormat : uint8_t {
  task_and_state,  // π0.5's.
  task_only,       // LeRobot's π0.5 without the state.
  clean_task,      // openpi's π0, and its π0.5 without the state.
  raw_task,        // LeRobot's π0.
  own,             // The task as it is, unless the family's `Processing` does more.
  none,            // The policy reads no text, and has no tokenizer.
};

// Without white space at its ends, and with spaces for underscores and line breaks.
std::string clean_task(std::string_view task);
// A normalised state, as one of 256 bins a value.
std::string state_text(std::span<const double> state);
// The text that π0.5 reads.
std::string task_and_state_text(std::string_view task, std::span<const double> state);

std::vector<int32_t> prompt_tokens(const PolicyTokenizer& tokenizer, PromptFormat format, std::string_view task,
                                   std::span<const double> state);

}  // namespace tachy
