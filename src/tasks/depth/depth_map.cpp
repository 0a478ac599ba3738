#include "tasks/depth/depth_map.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "core/error.h"
#include "core/percentile.h"

namespace tachy::depth {
namespace {

constexpr double kSkyQuantile = 0.99;
constexpr int64_t kFewPixels = 10;

// Keeps the largest of many values. Selecting among all of them would take half as long as the network on a GPU.
class Largest {
 public:
  explicit Largest(int64_t kept) : kept_(kept) {}

  void add(float value) {
    if (value <= floor_) return;
    values_.push_back(value);
    if (std::ssize(values_) < 2 * kept_) return;
    floor_ = at(kept_ - 1);
    values_.resize(kept_);
  }

  // The largest has rank 0.
  float at(int64_t rank) {
    std::ranges::nth_element(values_, values_.begin() + rank, std::greater());
    return values_[rank];
  }

 private:
  int64_t kept_;
  std::vector<float> values_;
  float floor_ = -1;
};

}  // namespace

void finish(Map& map, float scale) {
  const int64_t pixels = std::ssize(map.depth);
  Largest furthest(static_cast<int64_t>((1 - kSkyQuantile) * static_cast<double>(pixels)) + 2);
  int64_t ground = 0;
  for (int64_t i = 0; i < pixels; ++i) {
    map.depth[i] *= scale;
    if (!std::isfinite(map.depth[i] + map.sky[i])) {
      throw Error("a depth is not finite, so the weights are probably damaged; save or download them again");
    }
    if (map.sky[i] >= 0) continue;
    furthest.add(map.depth[i]);
    ++ground;
  }
  if (std::min(ground, pixels - ground) <= kFewPixels) return;

  const double place = (1 - kSkyQuantile) * static_cast<double>(ground - 1);
  const auto rank = static_cast<int64_t>(place);
  const float far = std::lerp(furthest.at(rank), furthest.at(rank + 1), static_cast<float>(place - std::floor(place)));
  for (int64_t i = 0; i < pixels; ++i) map.depth[i] = map.sky[i] >= 0 ? far : map.depth[i];
}

std::vector<uint8_t> sky_mask(const Map& map) {
  std::vector<uint8_t> mask(map.sky.size());
  std::ranges::transform(map.sky, mask.begin(), [](float score) { return score >= 0 ? 1 : 0; });
  return mask;
}

io::Image preview(const Map& map) {
  const auto inverse = [](float depth) { return 1.0 / std::max(depth, std::numeric_limits<float>::min()); };
  const double black = inverse(percentile(map.depth, 98));
  const double white = inverse(percentile(map.depth, 2));
  io::Image image{map.height, map.width, std::vector<uint8_t>(3 * map.depth.size())};
  for (size_t i = 0; i < map.depth.size(); ++i) {
    const double share = white > black ? (inverse(map.depth[i]) - black) / (white - black) : 0;
    std::fill_n(&image.rgb[3 * i], 3, static_cast<uint8_t>(std::lround(255 * std::clamp(share, 0.0, 1.0))));
  }
  return image;
}

}  // namespace tachy::depth
