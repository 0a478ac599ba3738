// Quantisation is written with ordinary ops, so fusion moves it into whichever step makes the value, and folding moves
// that of the weights into the set-up.
#include <algorithm>

#include "graph/ops.h"
#include "plan/epilogue.h"
#include "plan/passes.h"
#include "quant/formats.h"

namespace tachy {
namespace {

// A matrix no wider or deeper than this costs nothing in float32, and is where a sampler's state enters and leaves.
constexpr int64_t kThin = 64;
// Tensor cores take rows in pieces of 16 bytes, and sum 32 products of FP8 before a scale can change.
constexpr int64_t kDepthMultiple = 16;
constexpr int64_t kBlockMultiple = 32;
// Keeps a scale, and the ratio of two, finite when a block is all zeros.
constexpr float kSmallestRange = 1e-12F;
// A table with more elements than this holds embeddings, not positions' sines.
constexpr int64_t kLargeTable = int64_t{1} << 24;

struct Quantised {
  Value codes;
  Value scales;
};

Quantised quantise(Value x, int64_t block) {
  const Value scales = maximum(reduce(Reduction::max_abs, x, block), kSmallestRange) * (1 / kE4m3Max);
  return {cast(x * repeat(1.0F / scales, block, x.dim(-1)), DType::e4m3), scales};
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

// Weights have a scale for each output. Activations have one for each row, or for each span of the epilogue that makes
// them; only the latter must be applied inside the sum.
Value fp8_matmul(Value x, Value w, int64_t block) {
  const Quantised weights = quantise(w, w.dim(1));
  const Quantised rows = quantise(x, block);
  const Value weight_scales = reshape(weights.scales, {w.dim(0)});
  if (block >= x.dim(-1)) return matmul(rows.codes, weights.codes) * rows.scales * weight_scales;
  Shape shape = x.shape();
  shape.back() = w.dim(0);
  const Value product = x.graph().add({.op = Op::matmul,
                                       .shape = shape,
                                       .inputs = {rows.codes.id(), weights.codes.id(), rows.scales.id()},
                                       .ints = {block},
                                       .length = x.node().length});
  return product * weight_scales;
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

Graph set_precision(const Graph& graph, Precision precision, bool block_scales) {
  const std::vector<bool> embeds = find_embeddings(graph);
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    const auto input = [&](size_t index) { return Value(into, node.inputs[index]); };
    const bool narrow = precision != Precision::fp32 && !graph.is_constant(id);
    if (node.op == Op::attention) {
      for (NodeId& operand : node.inputs) operand = cast_parts({into, operand}, narrow ? DType::bf16 : DType::f32).id();
    } else if (narrow && node.op == Op::gather && element_count(input(0).shape()) > kLargeTable) {
      node.inputs[0] = cast(input(0), DType::bf16).id();
    } else if (narrow && node.op == Op::matmul && std::ranges::min(input(1).shape()) > kThin) {
      const int64_t depth = input(0).dim(-1);
      const int64_t block = block_scales ? epilogue_span_of(input(0)).value_or(depth) : depth;
      const bool fits = depth % kDepthMultiple == 0 && (block >= depth || block % kBlockMultiple == 0);
      return precision == Precision::fp8 && fits && !embeds[id] ? fp8_matmul(input(0), input(1), block)
                                                                : bf16_matmul(input(0), input(1));
    }
    return into.add(std::move(node));
  });
}

}  // namespace tachy
