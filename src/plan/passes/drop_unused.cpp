#include "plan/passes.h"

namespace tachy {

Graph drop_unused(const Graph& graph) {
  std::vector<bool> needed(graph.size());
  for (const Graph::Entry& entry : graph.entries()) {
    for (const auto& [name, id] : entry.outputs) needed[id] = true;
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (node.op == Op::input || node.op == Op::write) needed[id] = true;
    // A cast that reports saturation, of a multiple of a value, lasts as long as that value.
    if (node.watched_site && needed[graph[node.inputs[0]].inputs[0]]) needed[id] = true;
    if (!needed[id]) continue;
    for (const NodeId input : node.inputs) needed[input] = true;
  }
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    return needed[id] ? std::optional(into.add(std::move(node))) : std::nullopt;
  });
}

}  // namespace tachy
