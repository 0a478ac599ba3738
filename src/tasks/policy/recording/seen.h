#pragma once

#include <filesystem>

#include "tasks/policy/processing/processor.h"

namespace tachy {

// Writes an observation as the model gets it: each camera's scaled and padded image as N-KEY.png, numbered in the
// model's order, and the tokens' text as prompt.txt. Needs no weights.
void write_what_was_seen(const Observation& observation, const Processor& processor,
                         const std::filesystem::path& folder);

}  // namespace tachy
