#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tachy {

// What a plan's large matmuls compute in. The residual stream, norms, softmax and the sampler stay in float32.
enum class Precision : uint8_t {
  fp32,
  bf16,
  // Of both operands.
  fp8,
  int8,
  // Of the weights alone, beside activations in bf16.
  mxfp8,
  nvfp4,
  mxfp4,
  // Of both, as on Blackwell: activations are rounded to the format, and then multiplied in bf16, which holds them.
  mxfp8_simulated,
  nvfp4_simulated,
  mxfp4_simulated,
};
// As users spell them.
inline constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"fp32", "bf16", "fp8", "int8", "mxfp8", "nvfp4", "mxfp4", "mxfp8-simulated",
                                     "nvfp4-simulated", "mxfp4-simulated"});

constexpr bool is_simulated(Precision precision) { return precision >= Precision::mxfp8_simulated; }

// Low-bit formats, and the rules that choose their scales from the values alone; see `graph/quantize.h`.
enum class Format : uint8_t { fp8, int8, mxfp8, nvfp4, mxfp4 };
enum class Rule : uint8_t { max, tensor, floor, second, search };
inline constexpr auto kRuleNames = std::to_array<std::string_view>({"max", "tensor", "floor", "second", "search"});

}  // namespace tachy
