// Attention within a two-sided sliding window, in time and memory that grow only as the rows do.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// An i32 input [1] that `local_attention` adds to the entry point. The host must write the reach into it.
inline constexpr auto kReachInput = "reach";

// Each query [1, rows, heads * head_dim] attends to the keys at most `reach` rows before or after its own, scaled
// by 1/√head_dim. The rows have no length, and all windows of one entry point have the same reach.
Value local_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach);

// The same with a bias for every pair of rows. It suits a short sequence that has a length, or is a constant.
Value banded_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach);

}  // namespace tachy::nn
