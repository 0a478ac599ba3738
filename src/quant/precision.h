#pragma once

#include <cstdint>

namespace tachy {

// What a plan's large matmuls compute in. The residual stream, norms, softmax and the sampler stay in float32.
enum class Precision : uint8_t { fp32, bf16, fp8 };

}  // namespace tachy
