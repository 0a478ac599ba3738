// Changes of size and layout, for images [..., height, width, channels].
#pragma once

#include "graph/ops.h"
#include "nn/spatial/convolution.h"

namespace tachy::nn {

enum class Interpolation : uint8_t { nearest, bilinear, bilinear_aligned_corners, bicubic };
// As torch's `interpolate`, without antialiasing.
Value interpolate(Value x, int64_t height, int64_t width, Interpolation kind);
// The same as `bilinear_aligned_corners`, for one image that has the margin `from`, to one with the margin `to`. It
// copies nothing: whichever step reads the result looks up each pixel's four neighbours.
Value interpolate_in_place(Value x, int64_t height, int64_t width, Margin from = {}, Margin to = {});

// As torch's functions of these names: a square of `factor`² pixels stands for one pixel's channels, ordered by
// (channel, row, column).
Value pixel_shuffle(Value x, int64_t factor);
Value pixel_unshuffle(Value x, int64_t factor);

// One image as [height, width × channels], for an output: a GPU writes rows of three to the host ten times as slowly.
inline Value as_long_rows(Value x) { return reshape(x, {x.dim(0), x.dim(1) * x.dim(2)}); }

}  // namespace tachy::nn
