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
  // These give each site outputs whose names start with `site_outputs(site)`. For each row that it reads, they hold:
  ranges,  // The largest magnitude that is left to quantise.
  inputs,  // The row itself, in bf16. `weight_outputs(site)` hold the largest magnitude of each column of its weights.
  errors,  // The sum of the squares of what rounding changes in the row's products.
  // The input kSwitches, f32 [sites], has 1 for each site that is to be rounded and 0 for the others.
  switches,
};
std::string site_outputs(size_t site);
std::string weight_outputs(size_t site);
inline constexpr auto kSwitches = "switches";
// If any site has a range, this output, i32 [sites], gets a 1 for each that a request went past. The caller clears it.
inline constexpr auto kSaturated = "saturated";

struct PlanOptions {
  Precision precision = Precision::fp32;
  bool block_scales = true;  // Whether FP8 activations may have several scales a row. Vendor matmuls take only one.
  bool as_stored = false;    // Whether weights keep their checkpoint's format, or else bf16, unless a site has its own.
  // Whether to round as older calibrations and checkpoints expect: no rotation, `Rule::max` unless a site has
  // another, and only RMS norms of up to 64 rows deferred.
  bool plain = false;
  std::vector<Site> sites;
  std::vector<Override> overrides;
  Instrument instrument = Instrument::none;
  bool block_arithmetic = false;  // Whether matmuls may take both operands in a block format, as on Blackwell.

  // None of these changes more than the rounding of a result. Tests turn them off.
  bool drop_rows = true;
  bool drop_unused = true;
  bool defer_norms = true;
  bool merge_weights = true;
  bool fold = true;
  bool fuse = true;
  bool share_memory = true;
};

Plan compile(const Graph& graph, const PlanOptions& options);
// The graph whose sites `compile` rounds.
Graph before_rounding(const Graph& graph, bool plain = false);
// By name, the weights that `compile` quantises in one format wherever it multiplies by them.
std::map<std::string, Format> quantized_weights(const Graph& graph, const PlanOptions& options);

}  // namespace tachy
