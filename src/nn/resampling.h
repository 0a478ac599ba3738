// Changes of size, for pictures [..., height, width, channels].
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

}  // namespace tachy::nn
