#pragma once

#include <cstdint>
#include <span>

#include "io/image.h"

namespace tachy::io {

// An RGB image scaled to fit a square and centred on black, with the bits of Pillow's antialiased `BILINEAR`.
// Its shorter side must keep a pixel.
Image fit_antialiased(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t size);

}  // namespace tachy::io
