#include "core/blends.h"

#include <algorithm>
#include <cmath>

namespace tachy {

std::vector<Blend> area_blends(int64_t from, int64_t to, bool whole) {
  constexpr double kSliver = 1e-3;
  const double scale = 1 / (static_cast<double>(to) / static_cast<double>(from));
  std::vector<Blend> blends;
  for (int64_t i = 0; i < to; ++i) {
    const double begin = static_cast<double>(i) * scale;
    const double length = std::min(scale, static_cast<double>(from) - begin);
    Blend& blend = blends.emplace_back(Blend{static_cast<int64_t>(begin + kSliver)});
    for (int64_t source = blend.first; source < from; ++source) {
      const auto at = static_cast<double>(source);
      const double covered = std::min(at + 1, begin + scale) - std::max(at, begin);
      if (covered <= kSliver) break;
      blend.weights.push_back(whole ? 1 : covered / length);
    }
  }
  return blends;
}

std::vector<Blend> cubic_blends(int64_t from, int64_t to, double step) {
  constexpr double kA = -0.75;
  const auto inside = [from](int64_t source) { return std::clamp<int64_t>(source, 0, from - 1); };
  std::vector<Blend> blends;
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step - 0.5;
    const auto before = static_cast<int64_t>(std::floor(centre));
    Blend& blend = blends.emplace_back(Blend{inside(before - 1)});
    blend.weights.resize(inside(before + 2) - blend.first + 1);
    for (int64_t source = before - 1; source <= before + 2; ++source) {
      const double d = std::abs(centre - static_cast<double>(source));
      blend.weights[inside(source) - blend.first] +=
          d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
    }
  }
  return blends;
}

}  // namespace tachy
