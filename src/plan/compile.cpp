#include "plan/compile.h"

#include "plan/passes.h"

namespace tachy {

Plan compile(const Graph& graph, const PlanOptions& options) {
  const auto round = [&](const Graph& exact) {
    return options.instrument == Instrument::ranges ? tap_ranges(set_precision(exact, {}), options.sites)
                                                    : set_precision(exact, options);
  };
  Graph current = options.defer_norms ? round(defer_norms(graph)) : round(graph);
  if (options.drop_unused) current = drop_unused(current);
  if (options.merge_weights) current = merge_weights(current);
  Plan plan = lower(current, options);
  place(plan, options.share_memory);
  return plan;
}

Graph before_rounding(const Graph& graph) { return drop_unused(defer_norms(graph)); }

}  // namespace tachy
