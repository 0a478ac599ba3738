// Quantisation is written with ordinary ops, so fusion moves it into whichever step makes the value, and folding moves
// that of the weights into the set-up.
#include <algorithm>

#include "graph/quantize.h"
#include "plan/epilogue.h"
#include "plan/passes.h"
#include "quant/formats.h"

namespace tachy {
namespace {

// Tensor cores sum 32 products of FP8 before a scale can change.
constexpr int64_t kBlockMultiple = 32;
// Keeps a scale, and the ratio of two, finite when a block is all zeros.
constexpr float kSmallestRange = 1e-12F;
// A table with more elements than this holds embeddings, not positions' sines.
constexpr int64_t kLargeTable = int64_t{1} << 24;

struct Quantised {
  Value codes;
  Value scales;
};

// Unlike `quantize`, in blocks of any size and with one division fewer, for epilogues.
Quantised quantise(Value x, int64_t block, const FormatTraits& format = traits(Format::fp8)) {
  const Value scales = maximum(reduce(Reduction::max_abs, x, block), kSmallestRange) * (1 / format.largest);
  return {cast(x * repeat(1.0F / scales, block, x.dim(-1)), format.codes), scales};
}

// Casts a concat's parts, which their makers can do; casting the whole would take a step.
Value cast_parts(Value x, DType dtype) {
  if (x.node().op != Op::concat) return cast(x, dtype);
  std::vector<Value> parts;
  for (const NodeId part : x.node().inputs) parts.push_back(cast({x.graph(), part}, dtype));
  return concat(parts, x.node().ints[0]);
}

Value pad_depth(Value x) {
  Shape shape = x.shape();
  shape.back() = round_up(x.dim(-1), kDepthMultiple) - x.dim(-1);
  if (shape.back() == 0) return x;
  const Value zeros = x.graph().add(
      {.op = Op::apply, .dtype = x.dtype(), .shape = shape, .inputs = {x.graph().scalar(0).id()}, .fn = Fn::to_bf16});
  return concat({x, zeros}, -1);
}

Value bf16_matmul(Value x, Value w) { return matmul(pad_depth(cast(x, DType::bf16)), pad_depth(cast(w, DType::bf16))); }

Value block_scaled_matmul(Value x, Value w, Value scales, int64_t block, int64_t operand) {
  Shape shape = x.shape();
  shape.back() = w.dim(0);
  return x.graph().add({.op = Op::matmul,
                        .shape = shape,
                        .inputs = {x.id(), w.id(), scales.id()},
                        .ints = {block, operand},
                        .length = x.node().length});
}

// Weights have a scale for each output. Activations have one for each row, or for each span of the epilogue that makes
// them; only the latter must be applied inside the sum.
Value eight_bit_matmul(Value x, Value w, int64_t block, const FormatTraits& format) {
  const Quantised weights = quantise(w, w.dim(1), format);
  const Quantised rows = quantise(x, block, format);
  const Value weight_scales = reshape(weights.scales, {w.dim(0)});
  if (block >= x.dim(-1)) return matmul(rows.codes, weights.codes) * rows.scales * weight_scales;
  return block_scaled_matmul(rows.codes, weights.codes, rows.scales, block, 0) * weight_scales;
}

// A code times its block's scale is exact in bf16, so only the tensor's scale must wait for the sum.
Value packed_weights_matmul(Value x, Value w, Format format) {
  const Quantized weights = quantize(w, format, largest_of_blocks(w, format));
  const Value product =
      block_scaled_matmul(cast(x, DType::bf16), weights.codes, weights.scales, traits(format).block, 1);
  return weights.tensor_scale ? product * *weights.tensor_scale : product;
}

// A scale that is known beforehand needs no reduction, and folds into the weights' own.
Value static_fp8_matmul(Value x, Value w, float range, size_t site) {
  const Quantised weights = quantise(w, w.dim(1));
  const Value codes = x.graph().add({.op = Op::apply,
                                     .dtype = DType::e4m3,
                                     .shape = x.shape(),
                                     .inputs = {(x * (kE4m3Max / range)).id()},
                                     .ints = {static_cast<int64_t>(site)},
                                     .fn = Fn::to_e4m3,
                                     .length = x.node().length});
  return matmul(codes, weights.codes) * (reshape(weights.scales, {w.dim(0)}) * (range / kE4m3Max));
}

// A site's own choice goes before the plan's, which keeps embeddings in bf16.
Value rounded_matmul(Value x, Value w, bool embeds, const std::optional<SiteUse>& use, const PlanOptions& options) {
  const Site& site = use ? options.sites[use->site] : Site{};
  const Precision precision =
      site.precision.value_or(embeds && options.precision > Precision::bf16 ? Precision::bf16 : options.precision);
  if (precision == Precision::fp32) return matmul(x, w);
  const int64_t depth = x.dim(-1);
  if (precision == Precision::bf16 || depth % kDepthMultiple != 0) return bf16_matmul(x, w);
  const Format format = format_named(kPrecisionNames.at(static_cast<size_t>(precision)));
  if (traits(format).block > 0) return packed_weights_matmul(x, w, format);
  if (format == Format::fp8 && use && use->as_measured && site.range)
    return static_fp8_matmul(x, w, *site.range, use->site);
  const int64_t block = options.block_scales ? epilogue_span_of(x).value_or(depth) : depth;
  return block >= depth || block % kBlockMultiple == 0 ? eight_bit_matmul(x, w, block, traits(format))
                                                       : bf16_matmul(x, w);
}

Value switched_matmul(Value x, Value w, bool embeds, const SiteUse& use, const PlanOptions& options) {
  Graph& graph = x.graph();
  const auto& inputs = graph.entries().back().inputs;
  if (!inputs.contains(kSwitches)) graph.input(kSwitches, DType::f32, {std::ssize(options.sites)});
  const auto site = static_cast<int64_t>(use.site);
  const Value exact = matmul(x, w);
  const Value change = rounded_matmul(x, w, embeds, use, options) - exact;
  return exact + change * slice({graph, inputs.at(kSwitches)}, 0, site, site + 1);
}

// Marks the matmuls that make tokens: first layers, and projectors whose rows are joined to another sequence. Three
// bits of mantissa do most harm there, as no residual path carries the signal past them.
std::vector<bool> find_embeddings(const Graph& graph) {
  const auto is_constant = [&](NodeId id) { return graph.is_constant(id); };
  const auto before_bias = [&](NodeId id) {
    while ((graph[id].op == Op::view || graph[id].op == Op::apply) &&
           std::all_of(graph[id].inputs.begin() + 1, graph[id].inputs.end(), is_constant)) {
      id = graph[id].inputs[0];
    }
    return id;
  };
  std::vector<bool> attended(graph.size());  // Joined keys or values are not tokens.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::attention) continue;
    for (const NodeId input : graph[id].inputs) attended[input] = true;
  }
  std::vector<bool> follows_matmul(graph.size());
  std::vector<bool> embeds(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    follows_matmul[id] = std::ranges::any_of(
        node.inputs, [&](NodeId input) { return follows_matmul[input] || graph[input].op == Op::matmul; });
    embeds[id] = !follows_matmul[id];
    if (node.op == Op::concat && node.ints[0] == std::ssize(node.shape) - 2 && !attended[id]) {
      for (const NodeId part : node.inputs) embeds[before_bias(part)] = true;
    }
  }
  return embeds;
}

}  // namespace

Graph set_precision(const Graph& graph, const PlanOptions& options) {
  const std::vector<bool> embeds = find_embeddings(graph);
  const std::vector<std::optional<SiteUse>> uses = find_uses(graph, options.sites);
  const bool switched = options.instrument == Instrument::switches;
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    const auto input = [&](size_t index) { return Value(into, node.inputs[index]); };
    const bool narrow = options.precision != Precision::fp32 && !switched && !graph.is_constant(id);
    if (node.op == Op::attention) {
      for (NodeId& operand : node.inputs) operand = cast_parts({into, operand}, narrow ? DType::bf16 : DType::f32).id();
    } else if (narrow && node.op == Op::gather && element_count(input(0).shape()) > kLargeTable) {
      node.inputs[0] = cast(input(0), DType::bf16).id();
    } else if (narrow && is_large_matmul(graph, id)) {
      return rounded_matmul(input(0), input(1), embeds[id], uses[id], options);
    } else if (const std::optional<SiteUse>& use = uses[id]; switched && use) {
      return switched_matmul(input(0), input(1), embeds[id], *use, options);
    }
    return into.add(std::move(node));
  });
}

}  // namespace tachy
