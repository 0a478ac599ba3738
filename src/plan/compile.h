// From a graph to a plan.
#pragma once

#include "graph/graph.h"
#include "plan/plan.h"
#include "quant/precision.h"

namespace tachy {

struct PlanOptions {
  Precision precision = Precision::fp32;
  bool block_scales = true;  // Whether FP8 activations may have several scales a row. Vendor matmuls take only one.

  // None of these changes more than the rounding of a result. Tests turn them off.
  bool drop_unused = true;
  bool defer_norms = true;
  bool merge_weights = true;
  bool fold = true;
  bool fuse = true;
  bool share_memory = true;
};

Plan compile(const Graph& graph, const PlanOptions& options);

}  // namespace tachy
