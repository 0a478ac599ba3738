// Resizes of images [..., height, width] that hold whole levels from 0 to 255. Each rounds where its library does, so
// the levels are the library's own, but for a few in 100,000 that lie on a tie.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// As OpenCV's `resize` with INTER_AREA.
Value resize_area(Value levels, int64_t height, int64_t width);
// As torch's antialiased bicubic `interpolate` of uint8.
Value resize_bicubic(Value levels, int64_t height, int64_t width);

}  // namespace tachy::nn
