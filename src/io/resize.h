#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/image.h"

namespace tachy::io {

// An RGB image with the bits of Pillow 12's antialiased `BILINEAR`.
Image resize_bilinear(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t new_height,
                      int64_t new_width);

// As torch's antialiased bicubic `interpolate` of floats, which neither rounds nor clamps the levels.
std::vector<float> resize_bicubic(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t new_height,
                                  int64_t new_width);

// Scaled by `resize_bilinear` to fit a square, and centred on black. Its shorter side must keep a pixel.
Image fit_antialiased(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t size);

}  // namespace tachy::io
