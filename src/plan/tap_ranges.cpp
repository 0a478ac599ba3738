#include <fmt/core.h>

#include "graph/ops.h"
#include "plan/passes.h"

namespace tachy {

Graph tap_ranges(const Graph& graph, const std::vector<Site>& sites) {
  const std::vector<std::optional<SiteUse>> uses = find_uses(graph, sites);
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    if (const std::optional<SiteUse>& use = uses[id]; use && use->as_measured) {
      const std::string name = fmt::format("{}{}", range_outputs(use->site), node.inputs[0]);
      if (!into.entries().back().outputs.contains(name)) {
        into.output(name, reduce(Reduction::max_abs, {into, node.inputs[0]}));
      }
    }
    return into.add(std::move(node));
  });
}

std::string range_outputs(size_t site) { return fmt::format("range {}: ", site); }

}  // namespace tachy
