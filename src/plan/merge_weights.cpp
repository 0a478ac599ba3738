#include <algorithm>
#include <map>

#include "graph/ops.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// A constant of `graph`, built again in `into`; equal nodes being one, this finds it if it is there.
Value copy_constant(const Graph& graph, NodeId id, Graph& into) {
  Node node = graph[id];
  for (NodeId& input : node.inputs) input = copy_constant(graph, input, into).id();
  return into.add(std::move(node));
}

}  // namespace

Graph merge_weights(const Graph& graph) {
  const auto can_merge = [&](NodeId id) {
    return graph[id].op == Op::matmul && !graph.is_constant(id) && graph.is_constant(graph[id].inputs[1]);
  };
  const auto family_of = [&](NodeId id) { return std::pair(graph[id].inputs[0], graph[graph[id].inputs[1]].dtype); };
  std::map<std::pair<NodeId, DType>, std::vector<NodeId>> families;  // Their weights.
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (can_merge(id)) families[family_of(id)].push_back(graph[id].inputs[1]);
  }

  std::map<std::vector<NodeId>, Value> stacks;
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    if (!can_merge(id)) return into.add(std::move(node));
    const std::vector<NodeId>& weights = families[family_of(id)];
    if (weights.size() == 1) return into.add(std::move(node));
    if (!stacks.contains(weights)) {
      std::vector<Value> parts(weights.size());
      std::ranges::transform(weights, parts.begin(), [&](NodeId w) { return copy_constant(graph, w, into); });
      stacks[weights] = concat(parts, 0);
    }
    int64_t first = 0;
    for (auto w = weights.begin(); *w != graph[id].inputs[1]; ++w) first += graph[*w].shape[0];
    node.inputs[1] = slice(stacks[weights], 0, first, first + node.shape.back()).id();
    return into.add(std::move(node));
  });
}

}  // namespace tachy
