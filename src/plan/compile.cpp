#include "plan/compile.h"

#include "plan/passes.h"

namespace tachy {

Plan compile(const Graph& graph, const PlanOptions& options) {
  Graph current = options.defer_norms ? set_precision(defer_norms(graph), options.precision, options.block_scales)
                                      : set_precision(graph, options.precision, options.block_scales);
  if (options.drop_unused) current = drop_unused(current);
  if (options.merge_weights) current = merge_weights(current);
  Plan plan = lower(current, options);
  place(plan, options.share_memory);
  return plan;
}

}  // namespace tachy
