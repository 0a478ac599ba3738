// Convolutions over a picture [height, width + 1, channels], with weights as PyTorch stores them.
//
// The last column is a margin: no part of the picture, it may hold anything finite. Cleared, it pads the rows on both
// sides, so that each of a filter's taps lies a fixed number of pixels along.
#pragma once

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

Value add_margin(Value x);
Value drop_margin(Value x);

// [height, width × channels], for an output: a GPU writes rows of three to the host ten times as slowly.
Value as_long_rows(Value x);

// To `width` channels, with a bias. The filter's `size` is 1 or 3, and the picture keeps its own.
Value convolution(Value x, const Weights& w, int64_t width, int64_t size = 3);
// The same, after each pixel has become 2×2.
Value doubling_convolution(Value x, const Weights& w, int64_t width);

Value group_norm(Value x, const Weights& w, int64_t groups, float epsilon);
// Without weights, and over [batch, any axes, channels] without a margin.
Value group_norm(Value x, int64_t groups, float epsilon);

}  // namespace tachy::nn
