#include <algorithm>

#include "plan/passes.h"

namespace tachy {

// Everything that follows from a tensor is computed as soon as that tensor is there, so each is loaded, used and
// freed before the next: loading needs little more memory than running.
std::vector<NodeId> fold(const Graph& graph) {
  std::vector<NodeId> constants;
  std::vector<int64_t> last_tensor(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph.is_constant(id)) continue;
    constants.push_back(id);
    if (graph[id].op == Op::tensor) last_tensor[id] = id;
    for (const NodeId input : graph[id].inputs) last_tensor[id] = std::max(last_tensor[id], last_tensor[input]);
  }
  std::ranges::stable_sort(constants, {}, [&](NodeId id) { return last_tensor[id]; });
  return constants;
}

}  // namespace tachy
