// Checks one back end against another, step by step.
#pragma once

#include <optional>
#include <string>

#include "backends/executor.h"

namespace tachy {

// Runs each step on both executors, which hold the same inputs, and describes the first whose results differ by more
// than rounding explains. Every step starts from the reference's values, so errors do not add up.
std::optional<std::string> first_difference(const Plan& plan, size_t entry, Executor& reference, Executor& other);

}  // namespace tachy
