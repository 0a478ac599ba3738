#include "io/image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tachy::io {
namespace {

// Pillow's weights are fixed-point numbers, so that a sum of bytes times weights fits 32 bits.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

// `Real` is the type in which the reference works out its weights.
struct AsPillow {
  using Real = double;
  using Weight = int32_t;
  using Level = uint8_t;

  static Weight weight(Real share) { return static_cast<Weight>(std::lround(share * (1 << kFractionBits))); }
  static Level level(Weight sum) { return std::clamp((sum + kHalf) >> kFractionBits, 0, 255); }
};

// The same sums, but of weights that are first rounded to 16 bits.
struct AsTorchvision : AsPillow {};

struct AsTorch {
  using Real = float;
  using Weight = float;
  using Level = float;

  static Weight weight(Real share) { return share; }
  static Level level(Weight sum) { return sum; }
};

int reach_of(Filter filter) { return filter == Filter::bilinear ? 1 : filter == Filter::bicubic ? 2 : 3; }

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

// The cubic is Keys's, with a = -1/2.
template <class Real>
Real height_at(Filter filter, Real x) {
  if (filter == Filter::bilinear) return std::max<Real>(1 - x, 0);
  if (filter == Filter::lanczos) return x < 3 ? static_cast<Real>(sinc(x) * sinc(x / 3)) : 0;
  if (x < 1) return (1.5F * x - 2.5F) * x * x + 1;
  return x < 2 ? ((-0.5F * x + 2.5F) * x - 4) * x + 2 : 0;
}

// The run of source pixels that one scaled pixel averages.
template <class Sums>
struct Taps {
  int64_t first = 0;
  std::vector<typename Sums::Weight> weights;
};

// All get as many fraction bits as the largest has room for.
void round_to_16_bits(std::vector<std::vector<double>>& shares) {
  double largest = 0;
  for (const std::vector<double>& run : shares) largest = std::max(largest, std::ranges::max(run));
  int bits = 0;
  while (bits < kFractionBits && std::lround(std::ldexp(largest, bits + 1)) <= INT16_MAX) ++bits;
  for (std::vector<double>& run : shares) {
    for (double& share : run) share = std::ldexp(std::round(std::ldexp(share, bits)), -bits);
  }
}

// The filter's unit is a source pixel or a scaled one, whichever is more.
template <class Sums, class Real = typename Sums::Real>
std::vector<Taps<Sums>> make_taps(Filter filter, int64_t from, int64_t to) {
  const Real scale = static_cast<Real>(from) / static_cast<Real>(to);
  const Real unit = std::max<Real>(scale, 1);
  const Real radius = static_cast<Real>(reach_of(filter)) * unit;
  std::vector<Taps<Sums>> taps(to);
  std::vector<std::vector<Real>> shares(to);
  for (int64_t i = 0; i < to; ++i) {
    std::vector<Real>& heights = shares[i];
    const Real centre = (static_cast<Real>(i) + 0.5F) * scale;
    taps[i].first = std::max<int64_t>(std::floor(centre - radius + 0.5), 0);
    for (int64_t x = taps[i].first; x < std::min<int64_t>(std::floor(centre + radius + 0.5), from); ++x) {
      heights.push_back(height_at(filter, std::abs((static_cast<Real>(x) - centre + 0.5F) * (1 / unit))));
    }
    const Real sum = std::accumulate(heights.begin(), heights.end(), Real{0});
    for (Real& height : heights) height /= sum;
  }
  if constexpr (std::is_same_v<Sums, AsTorchvision>) round_to_16_bits(shares);
  for (int64_t i = 0; i < to; ++i) std::ranges::transform(shares[i], std::back_inserter(taps[i].weights), Sums::weight);
  return taps;
}

// Scales the middle axis of [outer, from, inner]. Runs of a fixed length stay in registers.
template <class Sums, int kRun, class Source>
std::vector<typename Sums::Level> scale_axis(Filter filter, const Source* source, int64_t outer, int64_t from,
                                             int64_t inner, int64_t to) {
  if (from == to) return {source, source + outer * from * inner};
  const std::vector<Taps<Sums>> all_taps = make_taps<Sums>(filter, from, to);
  std::vector<typename Sums::Level> scaled(outer * to * inner);
  auto* target = scaled.data();
  for (int64_t slice = 0; slice < outer; ++slice) {
    for (const Taps<Sums>& taps : all_taps) {
      for (int64_t done = 0; done < inner; done += kRun) {
        const int64_t at = std::min(done, inner - kRun);  // The last run may overlap the one before.
        const Source* levels = source + (slice * from + taps.first) * inner + at;
        std::array<typename Sums::Weight, kRun> sums{};
        for (const auto weight : taps.weights) {
#pragma GCC unroll 4
          for (int i = 0; i < kRun; ++i) sums[i] += weight * levels[i];
          levels += inner;
        }
#pragma GCC unroll 4
        for (int i = 0; i < kRun; ++i) target[at + i] = Sums::level(sums[i]);
      }
      target += inner;
    }
  }
  return scaled;
}

template <class Sums, class Source>
auto scale_width(Filter filter, const Source* rgb, int64_t height, int64_t width, int64_t to) {
  return scale_axis<Sums, 3>(filter, rgb, height, width, 3, to);
}

template <class Sums>
auto scale_height(Filter filter, const uint8_t* rgb, int64_t height, int64_t width, int64_t to) {
  constexpr int kRun = 32;
  return (3 * width < kRun ? scale_axis<Sums, 3, uint8_t> : scale_axis<Sums, kRun, uint8_t>)(filter, rgb, 1, height,
                                                                                             3 * width, to);
}

// The width first, with rounding in between.
template <class Sums>
Image scale_levels(Filter filter, std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t new_height,
                   int64_t new_width) {
  std::vector<uint8_t> narrow;
  if (new_width != width) rgb = narrow = scale_width<Sums>(filter, rgb.data(), height, width, new_width);
  return {new_height, new_width, scale_height<Sums>(filter, rgb.data(), height, new_width, new_height)};
}

}  // namespace

Image resize_levels(Filter filter, std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t new_height,
                    int64_t new_width) {
  return scale_levels<AsPillow>(filter, rgb, height, width, new_height, new_width);
}

Image resize_as_torchvision(Filter filter, const Image& image, int64_t new_height, int64_t new_width) {
  return scale_levels<AsTorchvision>(filter, image.rgb, image.height, image.width, new_height, new_width);
}

// The height first, which leaves fewer rows for the slower pass.
std::vector<float> resize_floats(Filter filter, std::span<const uint8_t> rgb, int64_t height, int64_t width,
                                 int64_t new_height, int64_t new_width) {
  const std::vector<float> low = scale_height<AsTorch>(filter, rgb.data(), height, width, new_height);
  return scale_width<AsTorch>(filter, low.data(), new_height, width, new_width);
}

Image fit_antialiased(std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t size) {
  const double ratio = static_cast<double>(std::max(height, width)) / static_cast<double>(size);
  const Image scaled =
      resize_levels(Filter::bilinear, rgb, height, width, static_cast<int64_t>(static_cast<double>(height) / ratio),
                    static_cast<int64_t>(static_cast<double>(width) / ratio));
  Image square{size, size, std::vector<uint8_t>(size * size * 3)};
  const int64_t corner = (size - scaled.height) / 2 * size + (size - scaled.width) / 2;
  for (int64_t y = 0; y < scaled.height; ++y) {
    std::copy_n(&scaled.rgb[y * scaled.width * 3], scaled.width * 3, &square.rgb[(corner + y * size) * 3]);
  }
  return square;
}

}  // namespace tachy::io
