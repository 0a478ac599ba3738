#include "plan/sites.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "plan/cost.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// The largest tensor that a constant is made from: the weight itself, and not a LoRA factor.
std::optional<NodeId> main_tensor(const Graph& graph, NodeId id) {
  if (graph[id].op == Op::tensor) return id;
  std::optional<NodeId> largest;
  for (const NodeId input : graph[id].inputs) {
    const std::optional<NodeId> found = main_tensor(graph, input);
    if (found && (!largest || element_count(graph[*found].shape) >= element_count(graph[*largest].shape))) {
      largest = found;
    }
  }
  return largest;
}

std::optional<std::string> weight_of(const Graph& graph, NodeId id) {
  if (!is_large_matmul(graph, id) || !graph.is_constant(graph[id].inputs[1])) return std::nullopt;
  const std::optional<NodeId> tensor = main_tensor(graph, graph[id].inputs[1]);
  return tensor ? std::optional(graph.name_of(graph[*tensor])) : std::nullopt;
}

}  // namespace

bool is_large_matmul(const Graph& graph, NodeId id) {
  // A matrix no wider or deeper than this costs nothing in float32, and is where a sampler's state enters and leaves.
  constexpr int64_t kThin = 64;
  return graph[id].op == Op::matmul && !graph.is_constant(id) &&
         std::ranges::min(graph[graph[id].inputs[1]].shape) > kThin;
}

std::vector<Site> find_sites(const Graph& graph) {
  const std::vector<bool> deferred = find_deferred(graph);
  std::vector<Site> sites;
  std::map<std::string, size_t> by_weight;
  std::map<NodeId, size_t> by_input;
  // Backwards, as a last use has every sibling: π0's state token needs a last layer's keys, but not its queries.
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const std::optional<std::string> weight = weight_of(graph, id);
    if (!weight || by_weight.contains(*weight)) continue;
    const auto [sibling, is_first] = by_input.emplace(graph[id].inputs[0], sites.size());
    if (is_first) sites.push_back({.before_norm = deferred[id]});
    by_weight[*weight] = sibling->second;
    std::vector<std::string>& weights = sites[sibling->second].weights;
    weights.insert(weights.begin(), *weight);
  }
  std::ranges::reverse(sites);
  return sites;
}

std::vector<std::optional<SiteUse>> find_uses(const Graph& graph, const std::vector<Site>& sites) {
  std::vector<std::optional<SiteUse>> uses(graph.size());
  if (sites.empty()) return uses;
  std::map<std::string, size_t> by_weight;
  for (size_t site = 0; site < sites.size(); ++site) {
    for (const std::string& weight : sites[site].weights) {
      if (!by_weight.emplace(weight, site).second) throw Error("the calibration lists {:.200} twice", weight);
    }
  }
  std::map<std::string, size_t> unused = by_weight;
  const std::vector<bool> deferred = find_deferred(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto found = by_weight.find(weight_of(graph, id).value_or(""));
    if (found == by_weight.end()) continue;
    uses[id] = {found->second, deferred[id] == sites[found->second].before_norm};
    unused.erase(found->first);
  }
  if (unused.empty()) return uses;
  throw Error("the calibration lists '{:.200}', which is the weight of no large matmul of this model",
              unused.begin()->first);
}

std::vector<double> fp8_savings_ms(const Graph& graph, const std::vector<Site>& sites) {
  std::vector<double> savings(sites.size());
  const std::vector<std::optional<SiteUse>> uses = find_uses(graph, sites);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<SiteUse>& use = uses[id];
    if (!use || graph[graph[id].inputs[1]].shape[1] % kDepthMultiple != 0) continue;
    const auto weights = static_cast<double>(element_count(graph[graph[id].inputs[1]].shape));
    const double flops = 2 * weights * static_cast<double>(row_count(graph[id].shape));
    savings[use->site] += floor_ms({flops, 2 * weights, DType::bf16}) - floor_ms({flops, weights, DType::e4m3});
  }
  return savings;
}

}  // namespace tachy
