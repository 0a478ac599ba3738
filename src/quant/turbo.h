// The tables of TurboQuant (arXiv 2504.19874), which depend on no data.
#pragma once

#include <cstdint>
#include <vector>

namespace tachy {

// The ±1 that a head is multiplied by before its Hadamard transform.
std::vector<float> turbo_signs(int64_t head_dim, bool of_values);

// The 2^bits rising centroids with the least squared error for one coordinate of a random unit vector.
std::vector<float> turbo_codebook(int64_t head_dim, int bits);

}  // namespace tachy
