#include <fmt/core.h>

#include "plan/passes.h"
#include "plan/passes/round_matmul.h"

namespace tachy {

Graph tap_sites(const Graph& graph, const PlanOptions& options) {
  const std::vector<std::optional<SiteUse>> uses = find_uses(graph, options.sites);
  MatmulRounder rounder;
  return graph.rewrite([&](Graph& into, Node node, NodeId id) {
    const auto tap = [&](const std::string& prefix, Value value) {
      const std::string name = fmt::format("{}{}", prefix, value.id());
      if (!into.entries().back().outputs.contains(name)) into.output(name, value);
    };
    if (const std::optional<SiteUse>& use = uses[id]; use && use->as_measured) {
      const Value x(into, node.inputs[0]);
      const Value w(into, node.inputs[1]);
      if (options.instrument == Instrument::ranges) {
        tap(site_outputs(use->site),
            reduce(Reduction::max_abs, rounder.main_input(x, w, options.sites[use->site], options.plain)));
      } else {
        tap(site_outputs(use->site), cast(x, DType::bf16));
        tap(weight_outputs(use->site), reduce(Reduction::max_abs, permute(w, {1, 0})));
      }
    }
    return into.add(std::move(node));
  });
}

std::string site_outputs(size_t site) { return fmt::format("site {}: ", site); }

std::string weight_outputs(size_t site) { return fmt::format("weights of site {}: ", site); }

}  // namespace tachy
