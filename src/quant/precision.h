#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tachy {

// What a plan's large matmuls compute in. The residual stream, norms, softmax and the sampler stay in float32.
// fp8 and int8 are of both operands; the last three are of the weights alone, beside activations in bf16.
enum class Precision : uint8_t { fp32, bf16, fp8, int8, mxfp8, nvfp4, mxfp4 };
// As users spell them.
inline constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"fp32", "bf16", "fp8", "int8", "mxfp8", "nvfp4", "mxfp4"});

}  // namespace tachy
