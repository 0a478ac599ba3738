// What samplers share: their noise, and which of their steps run the model.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tachy {

// Draws from a standard normal: the same bits on every machine.
std::vector<float> seeded_noise(uint64_t seed, int64_t count);

// From a list such as "0,14,29", or a count such as "3", among `total` steps. One number is always a count.
// Throws if it is neither.
std::vector<int64_t> computed_steps_named(std::string_view text, int64_t total);

}  // namespace tachy
