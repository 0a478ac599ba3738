// Low-bit formats and their scale rules, written in ordinary ops: so any rule goes with any format, on any back end,
// and fusion joins them to whatever makes their input. Blocks run along a row, and a row's last may be short.
#pragma once

#include <optional>

#include "graph/ops.h"
#include "quant/precision.h"

namespace tachy {

struct FormatTraits {
  std::string_view name;
  DType codes;
  float largest;  // Of the codes.
  DType scales;
  int64_t block;  // 0 for a whole row.

  [[nodiscard]] int64_t block_in(int64_t columns) const { return block == 0 ? columns : std::min(block, columns); }
};
const FormatTraits& traits(Format format);
// Throws if there is none.
Format format_named(std::string_view name);
std::optional<Format> format_with(DType codes, DType scales);

// A value is its code, times its block's scale, times the tensor's. NaN in a block makes its scale NaN.
struct Quantized {
  Format format{};
  Value codes;
  Value scales;                       // [..., blocks]
  std::optional<Value> tensor_scale;  // NVFP4 has one: f32 [1]. Stored experts may have [rows, 1].
};

// `ranges`, [..., blocks] or whatever broadcasts to that, are the magnitudes that the blocks' largest codes should
// stand for. Scales round as in torchao: up for MX, and to the nearest for NVFP4. Codes round to the nearest, ties to
// even. `whole_range`, [1], is the same for NVFP4's tensor scale; to find it instead takes a pass of its own.
Quantized quantize(Value x, Format format, Value ranges, std::optional<Value> whole_range = {});
Value dequantize(const Quantized& quantized);
// Block scales [rows, blocks] as Blackwell's tensor cores read them: flat, in tiles of 128 by 4, padded with zeros.
Value swizzle(Value scales);

// `Fn::rotate`, for a multiple of 16 columns. It spreads an outlier over its block, and keeps the product of two rows.
Value rotate_blocks(Value x);

// The largest magnitude of all, as [1].
Value largest_of_tensor(Value x);

// Scale rules, which give ranges. `minimum` with a constant clips any of these.
Value largest_of_blocks(Value x, Format format);
// The given ranges, but NaN for a block that holds NaN or infinity.
Value static_of_blocks(Value x, Format format, Value ranges);
// So that a lone outlier saturates. If it is zero, the largest.
Value second_largest_of_blocks(Value x, Format format);
// Of nine multiples of the largest magnitude, the first with the least squared error. `whole_range` is `quantize`'s.
Value least_squares_of_blocks(Value x, Format format, std::optional<Value> whole_range = {});

// The rules that users choose among.
std::optional<Rule> find_rule(std::string_view name);
Value ranges_by(Rule rule, Value x, Format format, std::optional<Value> whole_range = {});

}  // namespace tachy
