// When a loop is worth sharing among threads.
#pragma once

#include <cstdint>

namespace tachy::cpu {

// Waking threads takes microseconds on an idle machine and milliseconds on a busy one, so small loops use only one.
inline constexpr int64_t kParallelElements = 1 << 16;
inline constexpr int64_t kParallelProducts = 1 << 22;

}  // namespace tachy::cpu
