#pragma once

#include <cstdint>
#include <vector>

namespace tachy {

// Draws from a standard normal: the same bits on every machine.
std::vector<float> seeded_noise(uint64_t seed, int64_t count);

}  // namespace tachy
