// ((x r) s + t) W^T  =  ((x s) W^T) r + t W^T,  for a factor r of each row and constant rows s and t.
//
// The epilogue that makes x then also makes x s and each tile's sum of squares, the next epilogue adds those up to get
// r, and t W^T folds into a bias. No matrix is copied. Each row of x may also choose its s and t from constant tables.
#include <algorithm>

#include "graph/ops.h"
#include "plan/epilogue.h"
#include "plan/passes.h"

namespace tachy {
namespace {

constexpr int64_t kMostPartialSums = 128;

// Whether x is `operand fn row`, with a row of constants or a choice among such rows.
bool applies_row(Value x, Fn fn) {
  if (!x.node().applies(fn)) return false;
  const Value row = x.input(1);
  const bool chosen = row.op() == Op::choose;
  return x.graph().is_constant(chosen ? row.input(0).id() : row.id()) && (chosen || row_count(row.shape()) == 1) &&
         row.dim(-1) == x.dim(-1) && x.input(0).shape() == x.shape();
}

bool follows_from_row_sum(const Graph& graph, NodeId id) {
  const auto is_scalar = [&](NodeId input) { return graph[input].op == Op::scalar; };
  while (graph[id].op == Op::apply && std::all_of(graph[id].inputs.begin() + 1, graph[id].inputs.end(), is_scalar)) {
    id = graph[id].inputs[0];
  }
  return graph[id].op == Op::row_sum;
}

std::optional<Value> sum_by_tile(Graph& graph, const Node& reduction) {
  const Value x(graph, reduction.inputs[0]);
  if (reduction.reduction != Reduction::sum_squares || reduction.shape.back() != 1) return std::nullopt;
  const std::optional<int64_t> span = row_count(x.shape()) <= kFewRows ? epilogue_span_of(x) : std::nullopt;
  if (!span || *span < 2 || x.dim(-1) <= *span || x.dim(-1) > *span * kMostPartialSums) return std::nullopt;
  const Value partial_sums = reduce(Reduction::sum_squares, x, *span);
  return graph.add(
      {.op = Op::row_sum, .shape = reduction.shape, .inputs = {partial_sums.id()}, .length = reduction.length});
}

std::optional<Value> multiply_first(Value x, Value w) {
  std::optional<Value> shift;
  std::optional<Value> scale;
  if (applies_row(x, Fn::add)) std::tie(x, shift) = std::pair(x.input(0), x.input(1));
  if (applies_row(x, Fn::multiply)) std::tie(x, scale) = std::pair(x.input(0), x.input(1));
  if (!x.node().applies(Fn::multiply) || !follows_from_row_sum(x.graph(), x.input(1).id()) ||
      x.input(0).shape() != x.shape())
    return std::nullopt;
  const Value product = matmul(scale ? x.input(0) * *scale : x.input(0), w) * x.input(1);
  if (!shift) return product;
  return product +
         (shift->op() == Op::choose ? choose(matmul(shift->input(0), w), shift->input(1)) : matmul(*shift, w));
}

}  // namespace

Graph defer_norms(const Graph& graph) {
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    std::optional<Value> deferred;
    if (node.op == Op::reduce && !graph.is_constant(id)) deferred = sum_by_tile(into, node);
    if (node.op == Op::matmul && into.is_constant(node.inputs[1])) {
      deferred = multiply_first({into, node.inputs[0]}, {into, node.inputs[1]});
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
