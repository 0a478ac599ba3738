#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace tachy {

// Told that `done` of `total` units of a long task are finished. Calls never overlap.
using Progress = std::function<void(std::string_view task, int64_t done, int64_t total)>;

inline void no_progress(std::string_view /*task*/, int64_t /*done*/, int64_t /*total*/) {}

}  // namespace tachy
