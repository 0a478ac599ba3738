// What attention needs to read the result of `Routine::encode`.
#pragma once

#include <span>

#include "backends/cpu/memory.h"

namespace tachy::cpu {

// A row of an f32 view whose rows are evenly spaced.
std::span<const float> floats_of(const View& view, const Memory& memory, int64_t row = 0);

// Fills `out` with whole heads.
void decode(const std::byte* coded, std::span<const float> codebook, int64_t head_dim, std::span<float> out);

}  // namespace tachy::cpu
