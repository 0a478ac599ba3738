// Convolutions over video [frames, height, width, channels].
//
// The last `margin` rows and columns of each frame are no part of the picture, and may hold anything finite. Cleared,
// they pad it on all four sides, so that each of a filter's taps lies a fixed number of pixels along.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// The filter is [outputs, 3, 3, 3, channels], and sees a frame and the two before it.
Value causal_convolution(Value x, int64_t margin, Value filter);
// The filter is [outputs, 3, 3, channels], and starts at every other pixel. Sizes and margin, all even, are halved.
Value halving_convolution(Value x, int64_t margin, Value filter);
// Each 2×2 pixels become one, whose channels are theirs row by row.
Value join_pixels(Value x);

}  // namespace tachy::nn
