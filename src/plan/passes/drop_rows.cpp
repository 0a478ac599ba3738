// A slice of a sequence's rows moves up through all that works row by row. So a last layer that makes keys and values
// of every row runs the rest on only those that the model's head reads.
#include <algorithm>

#include "graph/building.h"
#include "graph/ops.h"
#include "plan/passes.h"
#include "plan/passes/sequence.h"

namespace tachy {
namespace {

struct Rows {
  int64_t begin = INT64_MAX;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
};

// Whether row r of the node needs only row r of that input.
bool keeps_rows(const Graph& graph, NodeId id, size_t index) {
  const Node& node = graph[id];
  const Node& input = graph[node.inputs[index]];
  if (!is_sequence(node) || input.shape.size() < 2 || input.shape.end()[-2] != node.shape[1]) return false;
  switch (node.op) {
    case Op::apply: return node.fn != Fn::random;
    case Op::repeat:
    case Op::tile:
    case Op::reduce: return true;
    case Op::matmul:
      return index == 0 && node.scaled == Scaled::neither && !graph.is_convolution(id) &&
             graph.is_constant(node.inputs[1]);
    case Op::attention:
      return index == 0 ? !node.attention.causal_window && !node.attention.triangular
                        : index == 3 && node.attention.biased;
    default: return false;
  }
}

// For each node, the rows to compute, if those are not all.
std::vector<std::optional<Rows>> find_narrowed(const Graph& graph) {
  constexpr Rows kAll{0, INT64_MAX};
  std::vector<Rows> needed(graph.size());
  for (const Graph::Entry& entry : graph.entries()) {
    for (const auto& [name, id] : entry.outputs) needed[id] = kAll;
  }
  std::vector<std::optional<Rows>> narrowed(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    const bool is_read = needed[id].end > 0;
    for (size_t i = 0; i < node.inputs.size() && is_read && !graph.is_constant(id); ++i) {
      if (keeps_rows(graph, id, i) && needed[id].size() <= node.shape[1] / 2) narrowed[id] = needed[id];
    }
    const std::optional<int64_t> first = first_row(graph, node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Rows wanted = kAll;
      if (first) wanted = {*first, *first + node.shape[1]};
      if (narrowed[id] && keeps_rows(graph, id, i)) wanted = *narrowed[id];
      Rows& rows = needed[node.inputs[i]];
      rows = {std::min(rows.begin, wanted.begin), std::max(rows.end, wanted.end)};
    }
  }
  return narrowed;
}

}  // namespace

Graph drop_rows(const Graph& graph) {
  const std::vector<std::optional<Rows>> narrowed = find_narrowed(graph);
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    const Node& old = graph[id];
    const auto rows_of = [&](size_t i, int64_t begin, int64_t count) {
      const Value input(into, node.inputs[i]);
      begin -= narrowed[old.inputs[i]].value_or(Rows{0}).begin;
      return count == input.dim(-2) ? input : slice(input, -2, begin, begin + count);
    };
    if (const std::optional<int64_t> first = first_row(graph, old); first && narrowed[old.inputs[0]]) {
      const Value rows = rows_of(0, *first, old.shape[1]);
      const int64_t column = old.offset % rows.dim(2);
      return old.shape[2] == rows.dim(2) ? rows : slice(rows, 2, column, column + old.shape[2]);
    }
    if (const std::optional<Rows>& rows = narrowed[id]) {
      node.shape[1] = rows->size();
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (keeps_rows(graph, id, i)) node.inputs[i] = rows_of(i, rows->begin, rows->size()).id();
      }
      // A slice of several sequences' rows is not evenly spaced.
      if (node.op == Op::matmul || node.op == Op::attention)
        node.inputs[0] = with_even_rows({into, node.inputs[0]}).id();
    }
    return into.add(std::move(node));
  });
}

}  // namespace tachy
