#include "quant/turbo.h"

#include <algorithm>
#include <cmath>

namespace tachy {

// The low bits of splitmix64.
std::vector<float> turbo_signs(int64_t head_dim, bool of_values) {
  uint64_t state = 7919 * head_dim + (of_values ? 1 : 0);
  std::vector<float> signs(head_dim);
  for (float& sign : signs) {
    uint64_t bits = state += 0x9E3779B97F4A7C15;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    sign = ((bits ^ (bits >> 31)) & 1) != 0 ? 1 : -1;
  }
  return signs;
}

// Lloyd's iteration on a grid, from the quantiles of the density (1 - t²)^((head_dim - 3) / 2).
std::vector<float> turbo_codebook(int64_t head_dim, int bits) {
  constexpr int kGrid = 32768;
  constexpr int kMostRounds = 100;
  constexpr double kTolerance = 1e-6;
  const auto point = [](auto index) { return (2 * static_cast<double>(index) + 1) / kGrid - 1; };
  // Of the points before each.
  std::vector<double> masses(kGrid + 1);
  std::vector<double> moments(kGrid + 1);
  for (int i = 0; i < kGrid; ++i) {
    const double density = std::pow(1 - point(i) * point(i), static_cast<double>(head_dim - 3) / 2);
    masses[i + 1] = masses[i] + density;
    moments[i + 1] = moments[i] + density * point(i);
  }

  const int count = 1 << bits;
  std::vector<double> centroids(count);
  for (int i = 0; i < count; ++i) {
    centroids[i] = point(std::ranges::lower_bound(masses, (i + 0.5) / count * masses.back()) - masses.begin() - 1);
  }
  double change = 1;
  for (int round = 0; round < kMostRounds && change >= kTolerance; ++round) {
    change = 0;
    for (int64_t i = 0, begin = 0; i < count; ++i) {
      const int64_t end = i + 1 < count ? std::lround((centroids[i] + centroids[i + 1] + 2) / 4 * kGrid) : kGrid;
      const double mean = (moments[end] - moments[begin]) / (masses[end] - masses[begin]);
      change = std::max(change, std::abs(mean - centroids[i]));
      centroids[i] = mean;
      begin = end;
    }
  }
  return {centroids.begin(), centroids.end()};
}

}  // namespace tachy
