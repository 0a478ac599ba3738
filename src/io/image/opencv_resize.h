// OpenCV's `resize` of RGB images.
#pragma once

#include "io/image/image.h"

namespace tachy::io {

// With the bits of INTER_AREA. Neither side may grow.
Image shrink_by_area(const Image& image, int64_t height, int64_t width);

// As INTER_CUBIC in OpenCV's x86 wheels, but for about one level in 100,000, which lies on a tie. Its other builds have
// weights of 11 bits, which change 3% of the levels by one.
Image resize_by_cubic(const Image& image, int64_t height, int64_t width);

}  // namespace tachy::io
