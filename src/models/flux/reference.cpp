#include "models/flux/reference.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/image/resize.h"
#include "models/flux/config.h"

namespace tachy::flux {

io::Image fit_reference(io::Image image, const std::string& name) {
  constexpr int64_t kShortestSide = 64;
  constexpr int64_t kWidestRatio = 8;
  constexpr int64_t kLargestArea = 1024 * 1024;
  const int64_t shorter = std::min(image.height, image.width);
  if (shorter < kShortestSide || std::max(image.height, image.width) > kWidestRatio * shorter) {
    throw Error("{} is {}x{}; expected sides of at least {} pixels, one at most {} times the other. Crop or enlarge it",
                name, image.width, image.height, kShortestSide, kWidestRatio);
  }
  if (const int64_t area = image.height * image.width; area > kLargestArea) {
    const double scale = std::sqrt(static_cast<double>(kLargestArea) / static_cast<double>(area));
    const auto scaled = [&](int64_t side) { return static_cast<int64_t>(static_cast<double>(side) * scale); };
    image = io::resize_levels(io::Filter::lanczos, image.rgb, image.height, image.width, scaled(image.height),
                              scaled(image.width));
  }
  io::Image cropped{image.height / kTokenPixels * kTokenPixels, image.width / kTokenPixels * kTokenPixels};
  cropped.rgb.resize(cropped.height * cropped.width * 3);
  const int64_t corner = (image.height - cropped.height) / 2 * image.width + (image.width - cropped.width) / 2;
  for (int64_t y = 0; y < cropped.height; ++y) {
    std::copy_n(&image.rgb[(corner + y * image.width) * 3], cropped.width * 3, &cropped.rgb[y * cropped.width * 3]);
  }
  return cropped;
}

}  // namespace tachy::flux
