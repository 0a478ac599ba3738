// What the epilogue of a matmul or an attention can do. The passes and the back ends agree on this.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace tachy {

// Up to here a matmul's time goes to reading its weights and to waiting for the step before it.
inline constexpr int64_t kFewRows = 128;

// A matmul's epilogue sees a tile, never a whole row: this many neighbouring columns. Few rows need many narrow tiles
// to occupy a GPU, and a gated pair halves those.
constexpr int64_t epilogue_span(int64_t rows, bool paired) { return rows > kFewRows ? 128 : paired ? 32 : 64; }

// If x will be computed in an epilogue, the columns that a reduction there covers. A wrong guess costs a step, no more.
std::optional<int64_t> epilogue_span_of(Value x);

}  // namespace tachy
