#include "plan/sites.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "plan/fuse.h"
#include "plan/passes.h"

namespace tachy {
namespace {

// The largest tensor that a constant is made from: the weight itself, and not a LoRA factor.
std::optional<NodeId> main_tensor(const Graph& graph, NodeId id) {
  std::optional<NodeId> largest;
  for (const NodeId each : graph.ancestry(id)) {
    if (graph[each].op != Op::tensor) continue;
    if (!largest || element_count(graph[each].shape) >= element_count(graph[*largest].shape)) largest = each;
  }
  return largest;
}

// Whether a matmul's weights are chosen among experts.
bool is_routed(const Graph& graph, NodeId id) {
  return graph[stack_of(graph, graph[id].inputs[1]).first].op == Op::select;
}

void check_columns(const Site& site, const std::string& weight, int64_t k) {
  if (!site.smoothing.empty() && std::ssize(site.smoothing) != k) {
    throw Error("the calibration smooths {} columns of {}; expected its {}", site.smoothing.size(), weight, k);
  }
  if (!site.outliers.empty() && std::ranges::max(site.outliers) >= k) {
    throw Error("the calibration has outlier column {} for {}; expected one below {}", std::ranges::max(site.outliers),
                weight, k);
  }
}

}  // namespace

bool is_large_matmul(const Graph& graph, NodeId id) {
  return graph[id].op == Op::matmul && !graph.is_constant(id) && !graph.is_convolution(id) &&
         std::ranges::min(graph[graph[id].inputs[1]].shape) > kThinMatrix;
}

std::optional<std::string> weight_of(const Graph& graph, NodeId id) {
  if (!is_large_matmul(graph, id)) return std::nullopt;
  NodeId w = graph[id].inputs[1];
  if (is_routed(graph, id)) w = graph[stack_of(graph, w).first].inputs[0];
  const std::optional<NodeId> tensor = graph.is_constant(w) ? main_tensor(graph, w) : std::nullopt;
  return tensor ? std::optional(graph.name_of(graph[*tensor])) : std::nullopt;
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

std::vector<Site> with_overrides(const Graph& graph, std::vector<Site> sites, const std::vector<Override>& overrides) {
  const std::vector<Site> all = overrides.empty() ? std::vector<Site>{} : find_sites(graph);
  for (const Override& wish : overrides) {
    const auto matches = [&](const std::string& name) { return fnmatch(wish.pattern.c_str(), name.c_str(), 0) == 0; };
    for (Site& site : sites) std::erase_if(site.weights, matches);
    const size_t before = sites.size();
    for (const Site& site : all) {
      Site matched{.before_norm = site.before_norm, .precision = wish.precision};
      std::ranges::copy_if(site.weights, std::back_inserter(matched.weights), matches);
      if (!matched.weights.empty()) sites.push_back(std::move(matched));
    }
    if (sites.size() > before) continue;
    throw Error(
        "the override '{:.200}' matches the weight of no large matmul; expected a glob of a whole name, such as {}",
        wish.pattern, all.empty() ? "*" : all.back().weights.back());
  }
  return sites;
}

std::vector<Override> unless_listed(const Graph& graph, const std::vector<Override>& overrides,
                                    const std::vector<Site>& sites) {
  std::vector<Override> each;
  for (const Site& matched : with_overrides(graph, {}, overrides)) {
    for (const std::string& name : matched.weights) {
      const auto lists = [&](const Site& site) { return std::ranges::count(site.weights, name) > 0; };
      if (std::ranges::none_of(sites, lists)) each.push_back({name, matched.precision.value()});
    }
  }
  return each;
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
    check_columns(sites[found->second], found->first, graph[graph[id].inputs[1]].shape[1]);
    // Padding lies among the rows that go to experts, so their range can be neither measured nor watched.
    uses[id] = {found->second, deferred[id] == sites[found->second].before_norm && !is_routed(graph, id)};
    unused.erase(found->first);
  }
  if (unused.empty()) return uses;
  throw Error("the calibration lists '{:.200}', which is the weight of no large matmul of this model",
              unused.begin()->first);
}

std::vector<double> fp8_savings_ms(const Graph& graph, const std::vector<Site>& sites, const Peaks& peaks) {
  std::vector<double> savings(sites.size());
  const std::vector<std::optional<SiteUse>> uses = find_uses(graph, sites);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<SiteUse>& use = uses[id];
    if (!use || graph[graph[id].inputs[1]].shape[1] % kMultipleOfK != 0) continue;
    const auto weights = static_cast<double>(element_count(graph[graph[id].inputs[1]].shape));
    // Each weight takes a multiply and an add for each row, and two bytes in bf16 or one in FP8.
    const double flops = 2 * weights * static_cast<double>(row_count(graph[id].shape));
    savings[use->site] +=
        floor_ms({flops, 2 * weights, DType::bf16}, peaks) - floor_ms({flops, weights, DType::e4m3}, peaks);
  }
  return savings;
}

}  // namespace tachy
