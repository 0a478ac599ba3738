// Checks one back end against another, step by step.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/executor.h"

namespace tachy {

// Where the host can read a buffer.
using Contents = std::function<const std::byte*(int buffer)>;

// The rows that a step must write in one view.
struct WrittenRows {
  const View* view = nullptr;
  std::vector<int64_t> starts;  // Each row's first element in the buffer.
};

// Only those in `sample`, unless that is empty. Lengths and positions are read from `inputs`.
std::vector<WrittenRows> written_rows(const Step& step, const Contents& inputs, std::span<const int64_t> sample = {});

// Describes where two results of a step differ by more than rounding explains.
std::optional<std::string> difference(const Step& step, const std::vector<WrittenRows>& rows, const Contents& expected,
                                      const Contents& actual);

// Runs each step on both executors, which hold the same inputs, and describes the first whose results differ by more
// than rounding explains. Every step starts from the reference's values, so errors do not add up.
std::optional<std::string> first_difference(const Plan& plan, size_t entry, Executor& reference, Executor& other);

}  // namespace tachy
