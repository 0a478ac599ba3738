// Attention within a two-sided sliding window, in time and memory that grow only as the rows do.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// Each query [1, rows, heads * head_dim] attends to the keys at most `reach` rows before or after its own, scaled
// by 1/√head_dim. The rows have no length.
Value local_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach);

}  // namespace tachy::nn
