#include "io/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

namespace tachy::io {
namespace {

// Weights are fixed-point numbers, so that a sum of bytes times weights fits 32 bits.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

// The run of source pixels that one scaled pixel averages.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

// A triangle that is as wide as two source pixels or two scaled ones, whichever is more.
std::vector<Taps> triangle_filter(int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(scale, 1.0);
  std::vector<Taps> filter(to);
  std::vector<double> heights;
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    filter[i].first = std::max<int64_t>(std::floor(centre - radius + 0.5), 0);
    heights.clear();
    for (int64_t x = filter[i].first; x < std::min<int64_t>(std::floor(centre + radius + 0.5), from); ++x) {
      heights.push_back(std::max(1 - std::abs((static_cast<double>(x) - centre + 0.5) * (1 / radius)), 0.0));
    }
    const double sum = std::accumulate(heights.begin(), heights.end(), 0.0);
    for (const double height : heights) filter[i].weights.push_back(std::lround(height / sum * (1 << kFractionBits)));
  }
  return filter;
}

// Scales every row, and writes it as a column: doing so twice scales both ways, rounding after each as Pillow does.
void scale_and_transpose(const uint8_t* source, int64_t rows, int64_t from, int64_t to, uint8_t* target,
                         int64_t target_width) {
  const std::vector<Taps> filter = triangle_filter(from, to);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < to; ++column) {
      const uint8_t* pixel = source + (row * from + filter[column].first) * 3;
      std::array sums{kHalf, kHalf, kHalf};
      for (const int32_t weight : filter[column].weights) {
        sums = {sums[0] + pixel[0] * weight, sums[1] + pixel[1] * weight, sums[2] + pixel[2] * weight};
        pixel += 3;
      }
      uint8_t* scaled = target + (column * target_width + row) * 3;
      scaled[0] = std::min(sums[0] >> kFractionBits, 255);
      scaled[1] = std::min(sums[1] >> kFractionBits, 255);
      scaled[2] = std::min(sums[2] >> kFractionBits, 255);
    }
  }
}

}  // namespace

Image fit_antialiased(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t size) {
  const double ratio = static_cast<double>(std::max(height, width)) / static_cast<double>(size);
  const auto scaled_height = static_cast<int64_t>(static_cast<double>(height) / ratio);
  const auto scaled_width = static_cast<int64_t>(static_cast<double>(width) / ratio);

  std::vector<uint8_t> columns(scaled_width * height * 3);
  scale_and_transpose(rgb.data(), height, width, scaled_width, columns.data(), height);
  Image square{size, size, std::vector<uint8_t>(size * size * 3)};
  const int64_t corner = (size - scaled_height) / 2 * size + (size - scaled_width) / 2;
  scale_and_transpose(columns.data(), scaled_width, height, scaled_height, &square.rgb[corner * 3], size);
  return square;
}

}  // namespace tachy::io
