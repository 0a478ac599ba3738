#include "plan/compile.h"

#include "plan/passes.h"

namespace tachy {
namespace {

PlanOptions apply_overrides(const Graph& graph, PlanOptions options) {
  options.sites = with_overrides(graph, std::move(options.sites), std::exchange(options.overrides, {}));
  return options;
}

}  // namespace

Plan compile(const Graph& graph, const PlanOptions& given) {
  Graph current = given.drop_rows ? drop_rows(graph) : graph;
  if (given.defer_norms) current = defer_norms(current, given.plain);
  const PlanOptions options = apply_overrides(current, given);
  const bool taps = options.instrument == Instrument::ranges || options.instrument == Instrument::inputs;
  current = taps ? tap_sites(set_precision(current, {}), options) : set_precision(current, options);
  if (options.drop_unused) current = drop_unused(current);
  if (options.merge_weights) current = merge_weights(current);
  if (options.block_arithmetic) current = drop_unused(use_block_arithmetic(current));
  Plan plan = lower(current, options);
  place(plan, options.share_memory);
  return plan;
}

Graph before_rounding(const Graph& graph, bool plain) { return drop_unused(defer_norms(drop_rows(graph), plain)); }

std::map<std::string, Format> quantized_weights(const Graph& graph, const PlanOptions& options) {
  const Graph deferred = defer_norms(drop_rows(graph), options.plain);
  return weight_formats(deferred, apply_overrides(deferred, options));
}

}  // namespace tachy
