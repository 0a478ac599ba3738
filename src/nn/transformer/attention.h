// What surrounds an attention: masks and windows.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// A bias [1, 1, queries, keys] that hides the keys more than `before` behind a query or `after` ahead of it. The last
// query stands at the last key.
Value band(Graph& graph, int64_t queries, int64_t keys, int64_t before, int64_t after);

// Swin's bias [1, heads, window², window²]. `table` [(2 window - 1)², heads] has one for each offset between two
// pixels.
Value window_bias(Value table, int64_t window);

// Swin's attention over images [batch, height, width, heads * head_dim] of whole windows, which are moved `shift`
// down and across.
Value window_attention(Value queries, const KeyValues& images, Value table, int64_t window, int64_t shift);

}  // namespace tachy::nn
