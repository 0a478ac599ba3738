// What a plan's large matmuls compute in. The residual stream, norms, softmax and the sampler stay in float32.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "core/tensor.h"

namespace tachy {

// Low-bit formats, and the rules that choose their scales from the values alone; see `graph/quantize.h`.
enum class Format : uint8_t { fp8, int8, mxfp8, nvfp4, mxfp4 };
enum class Rule : uint8_t { max, tensor, floor, second, search };
inline constexpr auto kRuleNames = std::to_array<std::string_view>({"max", "tensor", "floor", "second", "search"});

struct Precision {
  DType unquantized = DType::f32;  // The type of an operand that has no format.
  std::optional<Format> weights;
  std::optional<Format> activations;

  static const Precision fp32, bf16, fp8, int8, mxfp8, nvfp4, mxfp4;
  bool operator==(const Precision&) const = default;
};
inline constexpr Precision Precision::fp32{DType::f32};
inline constexpr Precision Precision::bf16{DType::bf16};
inline constexpr Precision Precision::fp8{DType::bf16, Format::fp8, Format::fp8};
inline constexpr Precision Precision::int8{DType::bf16, Format::int8, Format::int8};
inline constexpr Precision Precision::mxfp8{DType::bf16, Format::mxfp8};
inline constexpr Precision Precision::nvfp4{DType::bf16, Format::nvfp4};
inline constexpr Precision Precision::mxfp4{DType::bf16, Format::mxfp4};

// Both operands in a block format, as on Blackwell. Other devices round them to it, and then multiply them in bf16.
constexpr Precision simulated(Format format) { return {DType::bf16, format, format}; }
bool is_simulated(Precision precision);
constexpr std::optional<Format> format_of(Precision precision) { return precision.weights; }
// The finest with such weights, which simulates nothing.
Precision precision_of(Format format);

// As users spell them, from the finest to the coarsest.
inline constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"fp32", "bf16", "fp8", "int8", "mxfp8", "nvfp4", "mxfp4", "mxfp8-simulated",
                                     "nvfp4-simulated", "mxfp4-simulated"});
// Its place among those.
size_t coarseness(Precision precision);
inline std::string_view precision_name(Precision precision) { return kPrecisionNames.at(coarseness(precision)); }
// Throws if there is none; `what` says where the name stood.
Precision precision_named(std::string_view name, std::string_view what);

}  // namespace tachy
