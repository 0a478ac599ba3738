#pragma once

#include <cstdint>
#include <string>

#include "io/image/image.h"

namespace tachy::io {

// A lossy WebP file of the image, scaled down if either side is longer than `side`.
std::string encode_thumbnail(const Image& image, int64_t side);

}  // namespace tachy::io
