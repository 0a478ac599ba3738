// The passes, in the order in which `compile` runs them. Each has a file of its name.
#pragma once

#include "graph/graph.h"
#include "plan/compile.h"
#include "plan/plan.h"

namespace tachy {

// A matmul whose N or K is at most this costs nothing in float32. A sampler's state enters and leaves through such.
inline constexpr int64_t kThinMatrix = 64;

// Computes only those rows of a sequence that something reads, where they are at most half of it.
Graph drop_rows(const Graph& graph);
// With few rows, moves an RMS norm's row factor behind the matmuls that follow it, so that the norm needs no step.
// `plain` is as in `PlanOptions`.
Graph defer_norms(const Graph& graph, bool plain = false);
// For each node of its result, whether it is a matmul that now comes before its norm's factor.
std::vector<bool> find_deferred(const Graph& graph);
// Rounds or quantises the operands of matmuls and attention.
Graph set_precision(const Graph& graph, const PlanOptions& options);
// What it makes of the weights; see `quantized_weights`.
std::map<std::string, Format> weight_formats(const Graph& graph, const PlanOptions& options);
// Adds the outputs of `Instrument::ranges` or `Instrument::inputs`.
Graph tap_sites(const Graph& graph, const PlanOptions& options);
// Drops what reaches no output, no state and no flag.
Graph drop_unused(const Graph& graph);
// Stacks the weights of matmuls that share an input, so that one step can run them all.
Graph merge_weights(const Graph& graph);
// Gives the matmuls that simulate NVFP4 or MXFP8 their input's codes and scales instead, and swizzles the weights'.
Graph use_block_arithmetic(const Graph& graph);

// The nodes that depend on no request, in the order in which the set-up should compute them.
std::vector<NodeId> fold(const Graph& graph);
// Turns nodes into steps over buffers; see also `plan/fuse.h`.
Plan lower(const Graph& graph, const PlanOptions& options);
// Gives each buffer its offset. With `share`, buffers that are never live together may overlap.
void place(Plan& plan, bool share);

}  // namespace tachy
