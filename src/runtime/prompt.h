#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tachy {

// The text that π0.5 reads: the task, then the normalised state as one of 256 bins a value.
std::string task_and_state_text(std::string_view task, std::span<const float> state);

}  // namespace tachy
