#include "io/image/opencv_resize.h"

#include <algorithm>
#include <array>

#include "core/blends.h"

namespace tachy::io {
namespace {

// Each row scaled across, and not yet rounded.
std::vector<float> blend_columns(const Image& image, const std::vector<Blend>& across) {
  std::vector<float> rows(image.height * across.size() * 3);
  float* target = rows.data();
  for (int64_t y = 0; y < image.height; ++y) {
    for (const Blend& blend : across) {
      const uint8_t* pixel = &image.rgb[(y * image.width + blend.first) * 3];
      std::array<float, 3> sums{};
      for (const double weight : blend.weights) {
#pragma GCC unroll 3
        for (float& sum : sums) sum += static_cast<float>(weight) * static_cast<float>(*pixel++);
      }
      target = std::ranges::copy(sums, target).out;
    }
  }
  return rows;
}

// Sums in OpenCV's order. Each becomes the level that is nearest to `sum * factor + nudge`, and on a tie the even one.
Image blend_image(const Image& image, const std::vector<Blend>& down, const std::vector<Blend>& across,
                  float factor = 1, float nudge = 0) {
  constexpr float kNoFraction = 3 << 22;
  const std::vector<float> rows = blend_columns(image, across);
  const int64_t length = std::ssize(across) * 3;
  Image scaled{std::ssize(down), std::ssize(across), std::vector<uint8_t>(down.size() * length)};
  uint8_t* target = scaled.rgb.data();
  std::vector<float> sums(length);
  for (const Blend& blend : down) {
    std::ranges::fill(sums, 0);
    const float* source = &rows[blend.first * length];
    for (const double weight : blend.weights) {
      for (float& sum : sums) sum += static_cast<float>(weight) * *source++;
    }
    for (const float sum : sums) {
      *target++ = std::clamp(static_cast<int>(sum * factor + nudge + kNoFraction - kNoFraction), 0, 255);
    }
  }
  return scaled;
}

}  // namespace

Image shrink_by_area(const Image& image, int64_t height, int64_t width) {
  const bool whole = image.height % height == 0 && image.width % width == 0;
  const int64_t box = whole ? image.height / height * (image.width / width) : 1;
  const bool rounds_ties_up = image.height == 2 * height && image.width == 2 * width;
  return blend_image(image, area_blends(image.height, height, whole), area_blends(image.width, width, whole),
                     1 / static_cast<float>(box), rounds_ties_up ? 0.125F : 0);
}

Image resize_by_cubic(const Image& image, int64_t height, int64_t width) {
  const auto blends = [](int64_t from, int64_t to) {
    return cubic_blends(from, to, static_cast<double>(from) / static_cast<double>(to));
  };
  return blend_image(image, blends(image.height, height), blends(image.width, width));
}

}  // namespace tachy::io
