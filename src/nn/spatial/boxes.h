// What SAM3's decoder does with boxes [batch, n, 4]: a centre across and down, a width and a height, each from 0 to 1.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// `width` sines and cosines, in turn, for each of down, across, width and height.
Value box_waves(Value boxes, int64_t width);

// From a box's two edges to each of `count` places across (axis 0) or down (1), on a logarithmic scale: [batch, n,
// count, 2].
Value box_distances(Value boxes, int64_t axis, int64_t count);
// [batch, n, height, heads] and [batch, n, width, heads] to an attention's bias [batch, heads, n, height * width].
Value axial_bias(Value down, Value across);

// Adds `steps` to the boxes' logits.
Value refine_boxes(Value boxes, Value steps);

}  // namespace tachy::nn
