// Step caching: which of a sampler's steps run the model.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tachy {

// From a list such as "0,14,29", or a count such as "3", among `total` steps. One number is always a count.
// Throws if it is neither.
std::vector<int64_t> computed_steps_named(std::string_view text, int64_t total);

}  // namespace tachy
