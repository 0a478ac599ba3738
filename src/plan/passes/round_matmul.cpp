#include "plan/passes/round_matmul.h"

#include <algorithm>

#include "core/error.h"
#include "graph/building.h"
#include "graph/routines.h"
#include "plan/epilogue.h"
#include "plan/fuse.h"
#include "plan/passes/sequence.h"
#include "quant/formats.h"

namespace tachy {
namespace {

// Tensor cores accumulate 32 products of FP8 before a scale can change.
constexpr int64_t kBlockMultiple = 32;
// Keeps a scale, and the ratio of two, finite when a block is all zeros.
constexpr float kSmallestRange = 1e-12F;

// The parts that x joins side by side; or else x alone.
std::vector<Value> column_parts(Value x) {
  if (x.op() != Op::concat || x.node().axis != x.rank() - 1) return {x};
  std::vector<Value> parts;
  for (const NodeId part : x.node().inputs) parts.emplace_back(x.graph(), part);
  return parts;
}

// The attention of which x is a run of rows, as when two streams attend as one; or else x. Its epilogue can round all
// of them, where rounding each run would take a step.
Value all_rows(Value x) {
  if (!first_row(x.graph(), x.node())) return x;
  const Value whole = x.input(0);
  const bool is_run = whole.op() == Op::attention && whole.dim(0) == 1 && x.dim(2) == whole.dim(2);
  return is_run ? whole : x;
}

// x's rows of what was made from `all_rows(x)`.
Value own_rows(Value x, Value made) {
  const std::optional<int64_t> first = first_row(x.graph(), x.node());
  return first && all_rows(x).id() != x.id() ? slice(made, 1, *first, *first + x.dim(1)) : made;
}

// Unlike `quantize`, in blocks of any size and with one division fewer, for epilogues.
Quantized to_eight_bits(Value x, int64_t block, Format format) {
  const FormatTraits& form = traits(format);
  const Value scales = maximum(reduce(Reduction::max_abs, x, block), kSmallestRange) * (1 / form.largest);
  return {format, cast(x * repeat(1.0F / scales, block, x.dim(-1)), form.codes), scales};
}

bool has_four_bits(Format format) { return traits(format).codes == DType::e2m1; }

// Four bits have short blocks, and gain from a rotation only in an output head: all tokens share its large columns.
bool is_rotated(Format format, int64_t outputs) {
  constexpr int64_t kSmallestVocabulary = 32000;
  return format == Format::int8 || (has_four_bits(format) && outputs >= kSmallestVocabulary);
}

// If x will be computed in an attention's epilogue, the width of its heads.
std::optional<int64_t> head_dim_of(Value x) {
  const std::optional<int64_t> span = epilogue_span_of(x);
  while (x.op() == Op::apply) x = x.input(0);
  return x.op() == Op::attention && span == x.dim(-1) / x.node().attention.heads ? span : std::nullopt;
}

// As `epilogue_span_of`, for an epilogue that can also rotate x.
std::optional<int64_t> rotated_span_of(Value x) {
  const std::optional<int64_t> span = epilogue_span_of(x);
  if (!span || !epilogue_rotates(row_count(x.shape()), head_dim_of(x))) return std::nullopt;
  return std::max(*span, kRotatedColumns);
}

// Activations have a scale for each span of the epilogues that make them, if those can round them; or for each row.
std::optional<int64_t> scaled_span(Value x, bool rotated, const Rounding& rounding) {
  const auto span_of = rotated ? rotated_span_of : epilogue_span_of;
  const std::vector<Value> parts = column_parts(all_rows(x));
  const std::optional<int64_t> span = span_of(parts.front());
  const bool has_spans = span && std::ranges::all_of(parts, [&](Value part) {
                           return span_of(part) == span && (parts.size() == 1 || part.dim(-1) % *span == 0);
                         });
  return rounding.block_scales && has_spans ? std::optional(std::min(*span, x.dim(-1))) : std::nullopt;
}

// What an epilogue cannot rotate, it leaves in bf16 for a step that does.
Value rotate_in_a_step(Value x) {
  const auto is_from_epilogue = [](Value part) { return epilogue_span_of(part).has_value(); };
  return rotate_blocks(std::ranges::any_of(column_parts(x), is_from_epilogue) ? cast_parts(x, DType::bf16) : x);
}

// Each part's epilogue rounds its own spans.
Quantized rows_to_eight_bits(Value x, std::optional<int64_t> span, const QuantizedWeights& w) {
  const Format format = w.matrix.format;
  if (!span) return to_eight_bits(w.rotated ? rotate_in_a_step(x) : x, x.dim(-1), format);
  const auto round = [&](Value part) { return to_eight_bits(w.rotated ? rotate_blocks(part) : part, *span, format); };
  const std::vector<Value> parts = column_parts(x);
  if (parts.size() == 1) return round(x);
  std::vector<Value> codes;
  std::vector<Value> scales;
  for (const Value part : parts) {
    const Quantized own = round(part);
    codes.push_back(own.codes);
    scales.push_back(own.scales);
  }
  return {format, concat(codes, -1), concat(scales, -1)};
}

Value pad_k(Value x) { return pad(x, -1, 0, round_up(x.dim(-1), kMultipleOfK) - x.dim(-1)); }

// Casts what a reshape shows, which its maker can do; casting the view would take a step.
Value cast_behind_reshape(Value x, DType dtype) {
  const Node& node = x.node();
  const bool is_reshape = node.op == Op::view && element_count(node.shape) == element_count(x.input(0).shape()) &&
                          node.strides == dense_strides(node.shape);
  return is_reshape ? reshape(cast(x.input(0), dtype), x.shape()) : cast(x, dtype);
}

Value bf16_matmul(Value x, Value w) {
  return matmul(pad_k(cast_parts(x, DType::bf16)), select_like(w, pad_k(cast(stack_behind(w), DType::bf16))));
}

// (X + x)(W + w) is nearly XW + xW + Xw, for the rounded X and W, which is one matmul of three times the depth.
Value split_bf16_matmul(Value x, Value w) {
  const auto high = [](Value v) { return cast(v, DType::bf16); };
  const auto joined = [&](Value a, Value b, Value c) {
    std::vector<Value> parts{high(a), high(b), high(c)};
    // Its zeros alone, as padding the whole would copy it.
    const int64_t missing = round_up(3 * a.dim(-1), kMultipleOfK) - 3 * a.dim(-1);
    if (missing > 0) parts.push_back(pad(parts.back(), -1, 0, missing).input(1));
    return concat(parts, -1);
  };
  return matmul(joined(x, x - high(x), x * -1), joined(w, w, high(w) - w));
}

Value block_scaled_matmul(Value x, Value w, Value scales, int64_t block, Scaled scaled) {
  return by_row({.op = Op::matmul, .inputs = {w.id(), scales.id()}, .span = block, .scaled = scaled}, x, w.dim(0));
}

// Weights have a scale for each output. Only the scales of spans must be applied to the accumulators along K.
Value eight_bit_matmul(Value x, const QuantizedWeights& weights, std::optional<int64_t> span) {
  const Quantized& w = weights.matrix;
  const int64_t block = span.value_or(x.dim(-1));
  const Quantized all = rows_to_eight_bits(all_rows(x), span, weights);
  const Quantized rows{w.format, own_rows(x, all.codes), own_rows(x, all.scales)};
  const Value weight_scales = as_output_factors(w.scales);
  if (block == x.dim(-1)) return matmul(rows.codes, w.codes) * rows.scales * weight_scales;
  return block_scaled_matmul(rows.codes, w.codes, rows.scales, block, Scaled::x) * weight_scales;
}

// x in FP8, by a store that raises the site's flag if x is past its range. No other type's store has a flag, so other
// formats make this too, and leave it unread.
Value watch_ranges(Value x, Value to_fp8, size_t site) {
  const Node node{.op = Op::apply, .dtype = DType::e4m3, .fn = Fn::to_e4m3, .watched_site = site};
  return by_row(node, x * to_fp8, x.dim(-1));
}

Value watch_range(Value x, float range, size_t site) {
  return watch_ranges(x, x.graph().scalar(kE4m3Max / range), site);
}

// A scale that is known beforehand needs no reduction, and folds into the weights' own.
Value static_matmul(Value x, const Quantized& w, float range, size_t site) {
  const float largest = traits(w.format).largest;
  Value codes = watch_range(x, range, site);
  if (w.format == Format::int8) codes = cast(x * (largest / range), DType::i8);
  return matmul(codes, w.codes) * (as_output_factors(w.scales) * (range / largest));
}

// A code times its block's scale is exact in bf16, so only the tensor's scale must wait for the epilogue.
Value packed_weights_matmul(Value x, const Quantized& w) {
  const int64_t block = traits(w.format).block;
  const Value product = block_scaled_matmul(cast_parts(x, DType::bf16), w.codes, w.scales, block, Scaled::w);
  return w.tensor_scale ? product * as_output_factors(*w.tensor_scale) : product;
}

Value site_table(Graph& graph, const Site& site, const std::string& kind, const Shape& shape,
                 std::vector<float> elements) {
  return graph.tensor(site.weights.front() + " " + kind, HostTensor::from(DType::f32, shape, std::move(elements)));
}

Value input_ranges(Value x, Format format, std::optional<Value> whole_range, const Rounding& rounding) {
  const Site& site = *rounding.site;
  if (site.input_rule == InputRule::second) return second_largest_of_blocks(x, format);
  if (site.input_rule == InputRule::search) return least_squares_of_blocks(x, format, whole_range);
  const Value largest = largest_of_blocks(x, format);
  if (site.input_rule == InputRule::max || !rounding.as_measured) return largest;
  if (std::ssize(site.block_ranges) != largest.dim(-1)) {
    throw Error("the calibration has {} ranges for {}; expected one for each of its {} blocks",
                site.block_ranges.size(), site.weights.front(), largest.dim(-1));
  }
  const Value given = site_table(x.graph(), site, "block ranges", {largest.dim(-1)}, site.block_ranges);
  if (site.input_rule == InputRule::clipped) return minimum(largest, given);
  watch_ranges(x, repeat(kE4m3Max / given, traits(format).block, x.dim(-1)), rounding.index);
  return static_of_blocks(x, format, given);
}

// Activations' codes and scales are exact in bf16 too. Without a calibrated range, each row is a tensor of its own: a
// range of all rows would see padding, and the other requests of a batch.
Value simulated_matmul(Value x, const Quantized& w, const Rounding& rounding) {
  std::optional<Value> whole_range;
  if (w.format == Format::nvfp4) {
    const std::optional<float> range = rounding.range();
    if (range) watch_range(x, *range, rounding.index);
    whole_range = range ? x.graph().scalar(*range) : reduce(Reduction::max_abs, x);
  }
  Quantized rows = quantize(x, w.format, input_ranges(x, w.format, whole_range, rounding), whole_range);
  const std::optional<Value> tensor_scale = std::exchange(rows.tensor_scale, std::nullopt);
  const Value product = packed_weights_matmul(dequantize(rows), w);
  return tensor_scale ? product * *tensor_scale : product;
}

// What each column of the input is multiplied by, if anything: its smoothing, or zero if it takes the side path.
std::optional<Value> input_factors(Graph& graph, const Site& site, int64_t k) {
  if (site.smoothing.empty() && site.outliers.empty()) return std::nullopt;
  std::vector<float> factors = site.smoothing;
  factors.resize(k, 1);
  for (const int64_t column : site.outliers) factors[column] = 0;
  return site_table(graph, site, "input factors", {k}, std::move(factors));
}

// The outlier columns' part of the product. A matmul with rows of the identity gathers them in one step.
Value side_path(Value x, Value w, const Site& site) {
  const Shape shape{round_up(std::ssize(site.outliers), kMultipleOfK), x.dim(-1)};
  std::vector<float> ones(element_count(shape));
  for (size_t i = 0; i < site.outliers.size(); ++i) ones[i * shape[1] + site.outliers[i]] = 1;
  const Value chosen = site_table(x.graph(), site, "outliers", shape, std::move(ones));
  return bf16_matmul(bf16_matmul(x, chosen), matmul(cast(w, DType::f32), chosen));
}

Value quantized_matmul(Value x, const QuantizedWeights& weights, const Rounding& rounding) {
  const Quantized& w = weights.matrix;
  const std::optional<int64_t> span = scaled_span(x, weights.rotated, rounding);
  if (weights.input_factors) x = x * *weights.input_factors;
  const std::optional<float> range = rounding.range();
  if (traits(w.format).block == 0 && !range) return eight_bit_matmul(x, weights, span);
  if (weights.rotated) x = rotated_span_of(x) ? rotate_blocks(x) : rotate_in_a_step(x);
  if (is_simulated(rounding.precision)) return simulated_matmul(x, w, rounding);
  return rounding.precision.activations ? static_matmul(x, w, range.value(), rounding.index)
                                        : packed_weights_matmul(x, w);
}

}  // namespace

Value cast_parts(Value x, DType dtype) {
  if (x.op() != Op::concat) return own_rows(x, cast(all_rows(x), dtype));
  std::vector<Value> parts;
  for (const NodeId part : x.node().inputs) parts.push_back(cast({x.graph(), part}, dtype));
  return concat(parts, x.node().axis);
}

Value bf16_convolution(Value unfolded, Value w) {
  const std::vector<int64_t>& taps = unfolded.node().taps;
  const Value x = pad_k(cast_behind_reshape(unfolded.input(0), DType::bf16));
  const Value by_tap =
      reshape(cast_behind_reshape(w, DType::bf16), {w.dim(0), std::ssize(taps), unfolded.input(0).dim(-1)});
  return convolve(x, reshape(pad_k(by_tap), {w.dim(0), std::ssize(taps) * x.dim(-1)}), taps);
}

std::optional<Format> weight_format(Value x, const Rounding& rounding) {
  const std::optional<Format> format = rounding.precision.weights;
  if (!format || x.dim(-1) % kMultipleOfK != 0) return std::nullopt;
  if (format == Format::int8 && !rounding.plain) {
    return head_dim_of(all_rows(x)).value_or(0) % kRotatedColumns == 0 ? format : std::nullopt;
  }
  if (traits(*format).block > 0 || rounding.range()) return format;
  const int64_t block = scaled_span(x, false, rounding).value_or(x.dim(-1));
  return block == x.dim(-1) || block % kBlockMultiple == 0 ? format : std::nullopt;
}

QuantizedWeights quantize_weights(Value w, int64_t outputs, Format format, const Site& site, bool plain) {
  const std::optional<Value> factors = input_factors(w.graph(), site, w.dim(1));
  if (factors) {
    // Undoes the input's factors. An outlier's is 0, so its column is zeroed and divided by 1 instead.
    const Value is_main = less(w.graph().scalar(0), *factors);
    const Value divisors = *factors + logical_not(is_main);
    w = w * is_main / divisors;
  }
  const bool rotated = !plain && is_rotated(format, outputs);
  std::optional<Value> whole_range;
  if (format == Format::nvfp4 && !plain) {
    // The slices of a tensor share it, as they do when saved. A rotation makes no element over 8 times as large.
    whole_range = largest_of_tensor(w.op() == Op::view ? w.input(0) : w) * (rotated ? 8 : 1);
    // A factor of 1 that waits for the range, so that all the rest is one step and keeps nothing in memory.
    w = w * logical_not(less(*whole_range, *whole_range));
  }
  if (rotated) w = rotate_blocks(w);
  const Rule rule = site.rule.value_or(!plain && has_four_bits(format) ? Rule::search : Rule::max);
  if (traits(format).block == 0 && rule == Rule::max) return {to_eight_bits(w, w.dim(1), format), factors, rotated};
  return {quantize(w, format, ranges_by(rule, w, format, whole_range), whole_range), factors, rotated};
}

Value MatmulRounder::round(Value x, Value w, const Rounding& rounding) {
  if (rounding.precision == Precision::fp32) return matmul(x, w);
  const std::optional<Format> format = weight_format(x, rounding);
  if (!format) return rounding.split ? split_bf16_matmul(x, w) : bf16_matmul(x, w);
  const Site& site = *rounding.site;
  QuantizedWeights quantized = weights(w, *format, rounding);
  for (Value* part : {&quantized.matrix.codes, &quantized.matrix.scales}) *part = select_like(w, *part);
  if (auto& scale = quantized.matrix.tensor_scale; scale && scale->rank() == 2) {
    // The first row's stands for all of an expert's. One for each output would spill the epilogue's registers.
    scale = select_like(slice(w, 0, 0, 1), *scale);
  }
  if (site.outliers.empty()) return quantized_matmul(x, quantized, rounding);
  const Value side = side_path(x, w, site);  // First, so that the main epilogue can add it.
  return quantized_matmul(x, quantized, rounding) + side;
}

Value MatmulRounder::as_rounded(Value w) const { return whole_.contains(w.id()) ? dequantize(whole_.at(w.id())) : w; }

const std::optional<QuantizedWeights>& MatmulRounder::stored(Value w) {
  const Value stack = stack_behind(w);
  if (!stored_.contains(stack.id())) stored_[stack.id()] = find_stored(stack);
  return stored_[stack.id()];
}

const QuantizedWeights* MatmulRounder::kept_as_stored(Value w, Format format, const Site& site) {
  const std::optional<QuantizedWeights>& found = stored(w);
  return found && found->matrix.format == format && !site.has_rules() ? &*found : nullptr;
}

Value MatmulRounder::main_input(Value x, Value w, const Site& site, bool plain) {
  const std::optional<Format> format = site.precision ? site.precision->weights : std::nullopt;
  const QuantizedWeights* kept = format ? kept_as_stored(w, *format, site) : nullptr;
  const std::optional<Value> factors = kept ? kept->input_factors : input_factors(x.graph(), site, x.dim(-1));
  if (factors) x = x * *factors;
  const bool rotated =
      kept ? kept->rotated : !plain && format && is_rotated(*format, w.dim(0)) && x.dim(-1) % kMultipleOfK == 0;
  return rotated ? rotate_blocks(x) : x;
}

const QuantizedWeights& MatmulRounder::weights(Value w, Format format, const Rounding& rounding) {
  const Site& site = *rounding.site;
  if (const QuantizedWeights* kept = kept_as_stored(w, format, site)) return *kept;
  const Value stack = stack_behind(w);
  const std::pair key(stack.id(), format);
  if (!quantized_.contains(key)) quantized_[key] = quantize_weights(stack, w.dim(0), format, site, rounding.plain);
  if (site.outliers.empty()) whole_[stack.id()] = quantized_[key];
  return quantized_[key];
}

}  // namespace tachy
