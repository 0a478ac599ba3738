// From a graph to a plan.
#pragma once

#include "graph/graph.h"
#include "plan/plan.h"
#include "plan/sites.h"
#include "quant/precision.h"

namespace tachy {

// Plans that measure what rounding does. All else in them is float32.
enum class Instrument : uint8_t {
  none,
  ranges,  // Outputs whose names start with `range_outputs(site)` hold the largest magnitude of each row that it reads.
  switches,  // The input kSwitches, f32 [sites], has 1 for each site that is to be rounded and 0 for the others.
};
std::string range_outputs(size_t site);
inline constexpr auto kSwitches = "switches";
// If any site has a range, this output, i32 [sites], gets a 1 for each that a request went past. The caller clears it.
inline constexpr auto kSaturated = "saturated";

struct PlanOptions {
  Precision precision = Precision::fp32;
  bool block_scales = true;  // Whether FP8 activations may have several scales a row. Vendor matmuls take only one.
  std::vector<Site> sites;
  Instrument instrument = Instrument::none;

  // None of these changes more than the rounding of a result. Tests turn them off.
  bool drop_unused = true;
  bool defer_norms = true;
  bool merge_weights = true;
  bool fold = true;
  bool fuse = true;
  bool share_memory = true;
};

Plan compile(const Graph& graph, const PlanOptions& options);
// The graph whose sites `compile` rounds.
Graph before_rounding(const Graph& graph);

}  // namespace tachy
