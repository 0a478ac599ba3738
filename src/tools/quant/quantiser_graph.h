// The quantisers that `tachy bench quant` times: each producer, rule and dequantiser, in each format.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tachy::tools {

// Entry point 0 fills the operands. The others each run one quantiser, and return a row of each result.
struct QuantiserGraph {
  static constexpr int64_t kRows = 32768;
  static constexpr int64_t kDepth = 4096;

  QuantiserGraph();

  Graph graph;
  std::vector<double> bytes{0};  // What each entry point must read and write, if it does so once.
};

}  // namespace tachy::tools
