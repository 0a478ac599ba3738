#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/image/image.h"

namespace tachy::io {

// All are antialiased.
enum class Filter : uint8_t { bilinear, bicubic, lanczos };

// An RGB image with the bits of Pillow 12's `resize`.
Image resize_levels(Filter filter, std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t new_height,
                    int64_t new_width);
// The same for one channel, such as alpha.
std::vector<uint8_t> resize_channel(Filter filter, std::span<const uint8_t> levels, int64_t height, int64_t width,
                                    int64_t new_height, int64_t new_width);

// With the bits of torchvision's `resize` of a uint8 RGB tensor on a CPU, which are a level off Pillow's in places.
Image resize_as_torchvision(Filter filter, const Image& image, int64_t new_height, int64_t new_width);

// As torch's `interpolate` of floats, which neither rounds nor clamps the levels.
std::vector<float> resize_floats(Filter filter, std::span<const uint8_t> rgb, int64_t height, int64_t width,
                                 int64_t new_height, int64_t new_width);

// Scaled by a bilinear `resize_levels` to fit a square, and centred on black. Its shorter side must keep a pixel.
Image fit_antialiased(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t size);

}  // namespace tachy::io
