#include "graph/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "graph/building.h"
#include "quant/formats.h"

namespace tachy {
namespace {

constexpr std::array kFormats{
    FormatTraits{"fp8", DType::e4m3, kE4m3Max, DType::f32, 0},
    FormatTraits{"int8", DType::i8, kI8Max, DType::f32, 0},
    FormatTraits{"mxfp8", DType::e4m3, kE4m3Max, DType::e8m0, 32},
    FormatTraits{"nvfp4", DType::e2m1, kE2m1Max, DType::e4m3, 16},
    FormatTraits{"mxfp4", DType::e2m1, kE2m1Max, DType::e8m0, 32},
};

// These keep the inverse of a scale finite when all values are zero.
constexpr float kSmallestScale = 1e-12F;
constexpr float kSmallestTensorScale = 1e-30F;
constexpr float kSmallestE4m3Scale = 0x1p-6F;

Value by_block(Reduction reduction, Value x, Format format) { return reduce(reduction, x, traits(format).block); }

// From one value for each block, or one for all, to one for each column.
Value spread(Value of_blocks, Format format, int64_t columns) {
  return of_blocks.dim(-1) == 1 ? of_blocks : repeat(of_blocks, traits(format).block, columns);
}

// `condition` is 1 or 0. It is exact if both are finite.
Value select(Value condition, Value yes, Value no) { return yes * condition + no * logical_not(condition); }

// The MX specification's: the largest magnitude's exponent becomes the largest code's, so some values may saturate.
Value floor_of_blocks(Value x, Format format) {
  if (traits(format).scales != DType::e8m0) throw Error("the rule 'floor' is for mxfp8 and mxfp4 alone");
  // Just over half of a number rounds up to the power of two at or below it.
  const Value power = cast(largest_of_blocks(x, format) * std::nextafter(0.5F, 1.0F), DType::e8m0);
  const float largest = traits(format).largest;
  return power * std::scalbn(largest, -std::ilogb(largest));
}

}  // namespace

const FormatTraits& traits(Format format) { return kFormats.at(static_cast<size_t>(format)); }

Format format_named(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &FormatTraits::name);
  if (found == kFormats.end()) throw Error("the format is '{}'; expected fp8, int8, mxfp8, nvfp4 or mxfp4", name);
  return static_cast<Format>(found - kFormats.begin());
}

std::optional<Format> format_with(DType codes, DType scales) {
  const auto* found =
      std::ranges::find_if(kFormats, [&](const auto& form) { return form.codes == codes && form.scales == scales; });
  return found == kFormats.end() ? std::nullopt : std::optional(static_cast<Format>(found - kFormats.begin()));
}

Quantized quantize(Value x, Format format, Value ranges, std::optional<Value> whole_range) {
  const FormatTraits& form = traits(format);
  Quantized result{.format = format, .scales = ranges / form.largest};
  Value inverse;
  if (format == Format::nvfp4) {
    if (!whole_range) whole_range = largest_of_tensor(x);
    const Value whole = maximum(*whole_range / (kE4m3Max * kE2m1Max), kSmallestTensorScale);
    result.tensor_scale = whole;
    result.scales = cast(maximum(result.scales / whole, kSmallestE4m3Scale), DType::e4m3);
    inverse = 1 / whole / result.scales;
  } else {
    result.scales =
        form.scales == DType::f32 ? maximum(result.scales, kSmallestScale) : cast(result.scales, form.scales);
    inverse = 1 / result.scales;
  }
  result.codes = cast(x * spread(inverse, format, x.dim(-1)), form.codes);
  return result;
}

Value dequantize(const Quantized& quantized) {
  const Value x = quantized.codes * spread(quantized.scales, quantized.format, quantized.codes.dim(-1));
  return quantized.tensor_scale ? x * *quantized.tensor_scale : x;
}

Value swizzle(Value scales) {
  constexpr std::array<int64_t, 2> kTile{128, 4};
  if (scales.rank() != 2) throw Error("swizzle: needs scales [rows, blocks]; found {}", to_string(scales.shape()));
  Graph& graph = scales.graph();
  for (const int64_t axis : {0, 1}) {
    Shape rest = scales.shape();
    rest[axis] = round_up(rest[axis], kTile.at(axis)) - rest[axis];
    if (rest[axis] == 0) continue;
    const Value zeros = graph.add({.op = Op::apply, .shape = rest, .inputs = {graph.scalar(0).id()}, .fn = Fn::to_f32});
    scales = concat({scales, cast(zeros, scales.dtype())}, axis);
  }
  const Value tiles = reshape(scales, {scales.dim(0) / 128, 4, 32, scales.dim(1) / 4, 4});
  return reshape(permute(tiles, {0, 3, 2, 1, 4}), {element_count(tiles.shape())});
}

Value rotate_blocks(Value x) {
  expect(x.dim(-1) % 16 == 0, "rotate_blocks", "needs a multiple of 16 columns", {x});
  return apply(Fn::rotate, {x});
}

Value largest_of_tensor(Value x) {
  constexpr int64_t kSpan = 4096;  // What one block of a GPU's threads takes.
  do {
    x = reduce(Reduction::max_abs, x, kSpan);
    x = reshape(x, {element_count(x.shape())});
  } while (x.dim(0) > 1);
  return x;
}

Value largest_of_blocks(Value x, Format format) { return by_block(Reduction::max_abs, x, format); }

Value static_of_blocks(Value x, Format format, Value ranges) {
  const Value largest = largest_of_blocks(x, format);
  return ranges + less(largest, largest) * largest;
}

Value second_largest_of_blocks(Value x, Format format) {
  Graph& graph = x.graph();
  const Value largest = largest_of_blocks(x, format);
  const Value is_smaller = less(apply(Fn::maximum, {x, x * -1}), spread(largest, format, x.dim(-1)));
  const Value second = by_block(Reduction::max_abs, x * is_smaller, format);
  const Value is_alone = less(by_block(Reduction::sum, logical_not(is_smaller), format), graph.scalar(2));
  return select(is_alone * less(graph.scalar(0), second), second, largest);
}

Value least_squares_of_blocks(Value x, Format format, std::optional<Value> whole_range) {
  const Value largest = largest_of_blocks(x, format);
  // In units of the block's largest magnitude, whose square may overflow or vanish.
  const Value unit = spread(1 / maximum(largest, kSmallestTensorScale), format, x.dim(-1));
  const auto error_with = [&](Value ranges) {
    return by_block(Reduction::sum_squares, (dequantize(quantize(x, format, ranges, whole_range)) - x) * unit, format);
  };
  Value best = largest * 0.375F;
  Value least = error_with(best);
  for (const float multiple : {0.5F, 0.625F, 0.75F, 0.875F, 1.0F, 1.125F, 1.25F, 1.5F}) {
    const Value error = error_with(largest * multiple);
    best = select(less(error, least), largest * multiple, best);
    least = minimum(least, error);
  }
  return best;
}

std::optional<Rule> find_rule(std::string_view name) {
  const auto* found = std::ranges::find(kRuleNames, name);
  return found == kRuleNames.end() ? std::nullopt : std::optional(static_cast<Rule>(found - kRuleNames.begin()));
}

Value ranges_by(Rule rule, Value x, Format format, std::optional<Value> whole_range) {
  switch (rule) {
    case Rule::tensor: return apply(Fn::maximum, {largest_of_blocks(x, format), largest_of_tensor(x)});
    case Rule::floor: return floor_of_blocks(x, format);
    case Rule::second: return second_largest_of_blocks(x, format);
    case Rule::search: return least_squares_of_blocks(x, format, whole_range);
    case Rule::max: break;
  }
  return largest_of_blocks(x, format);
}

}  // namespace tachy
