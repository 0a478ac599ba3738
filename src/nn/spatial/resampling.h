// Changes of size and layout, for images [..., height, width, channels].
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

enum class Interpolation : uint8_t { nearest, bilinear, bilinear_aligned_corners, bicubic };
// As torch's `interpolate`, without antialiasing.
Value interpolate(Value x, int64_t height, int64_t width, Interpolation kind);

// As torch's functions of these names: a square of `factor`² pixels stands for one pixel's channels, ordered by
// (channel, row, column).
Value pixel_shuffle(Value x, int64_t factor);
Value pixel_unshuffle(Value x, int64_t factor);

// One image as [height, width × channels], for an output: a GPU writes rows of three to the host ten times as slowly.
inline Value as_long_rows(Value x) { return reshape(x, {x.dim(0), x.dim(1) * x.dim(2)}); }

}  // namespace tachy::nn
