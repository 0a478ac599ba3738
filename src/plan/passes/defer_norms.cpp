// ((x r) s + t) W^T  =  ((x s) W^T) r + t W^T,  for a factor r of each row and constant rows s and t.
//
// The epilogue that makes x then also makes x s and each tile's sum of squares, the next epilogue adds those up to get
// r, and t W^T folds into a bias. No matrix is copied. Each row of x may also choose its s and t from constant tables.
//
// A layer norm also takes each row's mean m from x, which takes m r (s W^T) from the product. So x is rounded with its
// mean still in it. That is done only for a residual stream, whose mean is small beside its spread.
#include <algorithm>

#include "graph/ops.h"
#include "plan/epilogue.h"
#include "plan/passes.h"

namespace tachy {
namespace {

constexpr int64_t kMostPartialSums = 128;
constexpr int64_t kMostPlainRows = 64;  // A stored range is of the input on one side of the norm's factor.

// Whether x is `operand fn row`, with a row of constants or a choice among such rows.
bool applies_row(Value x, Fn fn) {
  if (!x.node().applies(fn)) return false;
  const Value row = x.input(1);
  const bool chosen = row.op() == Op::choose;
  return x.graph().is_constant(chosen ? row.input(0).id() : row.id()) && (chosen || row_count(row.shape()) == 1) &&
         row.dim(-1) == x.dim(-1) && x.input(0).shape() == x.shape();
}

bool follows_from_row_sum(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::apply && graph[id].shape.back() == 1) id = graph[id].inputs[0];
  return graph[id].op == Op::row_sum;
}

// The sum of x's rows, or of their squares, from those of the tiles of the epilogue that makes x.
std::optional<Value> sum_by_tile(Reduction reduction, Value x) {
  const std::optional<int64_t> span = row_count(x.shape()) <= kFewRows ? epilogue_span_of(x) : std::nullopt;
  if (!span || *span < 2 || x.dim(-1) <= *span || x.dim(-1) > *span * kMostPartialSums) return std::nullopt;
  Node sum{
      .op = Op::row_sum, .shape = x.shape(), .inputs = {reduce(reduction, x, *span).id()}, .length = x.node().length};
  sum.shape.back() = 1;
  return x.graph().add(std::move(sum));
}

// (x - mean) * factor, where the last two have one column.
struct Normed {
  Value x;
  Value factor;
  std::optional<Value> mean;
};

// A function of each row's sum of squares, again from the tiles' sums.
std::optional<Value> by_tile(Value factor) {
  Graph& graph = factor.graph();
  Node node = factor.node();
  if (node.shape.back() != 1) return std::nullopt;
  if (node.op == Op::reduce && node.reduction == Reduction::sum_squares)
    return sum_by_tile(node.reduction, factor.input(0));
  const auto is_scalar = [&](NodeId input) { return graph[input].op == Op::scalar; };
  if (node.op != Op::apply || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_scalar)) return std::nullopt;
  const std::optional<Value> operand = by_tile(factor.input(0));
  if (!operand) return std::nullopt;
  node.inputs[0] = operand->id();
  return graph.add(std::move(node));
}

std::optional<Normed> as_rms_norm(Value y) {
  if (!y.node().applies(Fn::multiply) || y.input(0).shape() != y.shape()) return std::nullopt;
  const std::optional<Value> factor = by_tile(y.input(1));
  return factor ? std::optional(Normed{y.input(0), *factor}) : std::nullopt;
}

// Whether `mean` is that reduction of x's whole rows, over their length.
bool is_mean(Value mean, Reduction reduction, Value x) {
  if (!mean.node().applies(Fn::multiply) || mean.dim(-1) != 1) return false;
  const Node& sum = mean.input(0).node();
  return sum.op == Op::reduce && sum.reduction == reduction && sum.inputs[0] == x.id() &&
         mean.input(1).node() == x.graph().scalar(1 / static_cast<float>(x.dim(-1))).node();
}

std::optional<Normed> as_layer_norm(Value y) {
  if (!y.node().applies(Fn::multiply) || !y.input(0).node().applies(Fn::subtract) ||
      !y.input(1).node().applies(Fn::rsqrt))
    return std::nullopt;
  const Value centred = y.input(0);
  const Value x = centred.input(0);
  const Value padded = y.input(1).input(0);  // The variance plus epsilon.
  const auto varies = [&](NodeId id) { return !x.graph().is_constant(id); };
  if (!x.node().applies(Fn::add) || !std::ranges::all_of(x.node().inputs, varies) ||
      !is_mean(centred.input(1), Reduction::sum, x) || !padded.node().applies(Fn::add) ||
      !is_mean(padded.input(0), Reduction::sum_squares, centred) || padded.input(1).op() != Op::scalar)
    return std::nullopt;
  const std::optional<Value> sum = sum_by_tile(Reduction::sum, x);
  const std::optional<Value> squares = sum_by_tile(Reduction::sum_squares, x);
  if (!sum || !squares) return std::nullopt;
  const float share = 1 / static_cast<float>(x.dim(-1));
  const Value mean = *sum * share;
  return Normed{x, rsqrt(maximum(*squares * share - mean * mean, 0) + padded.input(1)), mean};
}

std::optional<Value> multiply_first(Value x, Value w, bool keeps_layer_norm) {
  std::optional<Value> shift;
  std::optional<Value> scale;
  if (applies_row(x, Fn::add)) std::tie(x, shift) = std::pair(x.input(0), x.input(1));
  if (applies_row(x, Fn::multiply)) std::tie(x, scale) = std::pair(x.input(0), x.input(1));
  std::optional<Normed> normed = as_rms_norm(x);
  if (!normed && !keeps_layer_norm) normed = as_layer_norm(x);
  if (!normed) return std::nullopt;
  const auto times_w = [&](Value row) {
    return row.op() == Op::choose ? choose(matmul(row.input(0), w), row.input(1)) : matmul(cast(row, DType::f32), w);
  };
  Value product = matmul(scale ? normed->x * *scale : normed->x, w) * normed->factor;
  if (normed->mean) {
    const std::vector<float> ones(x.dim(-1), 1);
    const Value unit =
        x.graph().tensor("ones " + std::to_string(ones.size()), HostTensor::from(DType::f32, {x.dim(-1)}, ones));
    // Only what reads the product joins its epilogue.
    product = product - (product * 0 + *normed->mean * normed->factor) * times_w(scale.value_or(unit));
  }
  return shift ? product + times_w(*shift) : product;
}

// Marks what is read by anything but a matmul with constant weights. Such a layer norm keeps its step anyway.
std::vector<bool> find_needed(const Graph& graph) {
  std::vector<bool> needed(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::matmul && graph.is_constant(graph[id].inputs[1])) continue;
    for (const NodeId input : graph[id].inputs) needed[input] = true;
  }
  return needed;
}

}  // namespace

Graph defer_norms(const Graph& graph, bool plain) {
  const std::vector<bool> needed = find_needed(graph);
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    std::optional<Value> deferred;
    if (node.op == Op::matmul && !graph.is_constant(id) && into.is_constant(node.inputs[1]) &&
        (!plain || row_count(node.shape) <= kMostPlainRows)) {
      deferred = multiply_first({into, node.inputs[0]}, {into, node.inputs[1]}, plain || needed[graph[id].inputs[0]]);
    }
    return deferred ? *deferred : into.add(std::move(node));
  });
}

std::vector<bool> find_deferred(const Graph& graph) {
  std::vector<bool> deferred(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.applies(Fn::multiply) || graph[node.inputs[0]].op != Op::matmul) continue;
    if (follows_from_row_sum(graph, node.inputs[1])) deferred[node.inputs[0]] = true;
  }
  return deferred;
}

}  // namespace tachy
