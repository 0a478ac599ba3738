#include "io/image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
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

// The filter's unit is a source pixel or a scaled one, whichever is more.
template <class Sums, class Real = typename Sums::Real>
std::vector<Taps<Sums>> make_taps(Filter filter, int64_t from, int64_t to) {
  const Real scale = static_cast<Real>(from) / static_cast<Real>(to);
  const Real unit = std::max<Real>(scale, 1);
  const Real radius = static_cast<Real>(reach_of(filter)) * unit;
  std::vector<Taps<Sums>> taps(to);
  std::vector<Real> heights;
  for (int64_t i = 0; i < to; ++i) {
    const Real centre = (static_cast<Real>(i) + 0.5F) * scale;
    taps[i].first = std::max<int64_t>(std::floor(centre - radius + 0.5), 0);
    heights.clear();
    for (int64_t x = taps[i].first; x < std::min<int64_t>(std::floor(centre + radius + 0.5), from); ++x) {
      heights.push_back(height_at(filter, std::abs((static_cast<Real>(x) - centre + 0.5F) * (1 / unit))));
    }
    const Real sum = std::accumulate(heights.begin(), heights.end(), Real{0});
    for (const Real height : heights) taps[i].weights.push_back(Sums::weight(height / sum));
  }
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

// torchvision's weights have 16 bits, which vectorise well. All get as many fraction bits as the largest has room for.
class ShortFilter {
 public:
  ShortFilter(Filter filter, int64_t from, int64_t to) {
    const std::vector<Taps<Exact>> exact = make_taps<Exact>(filter, from, to);
    double largest = 0;
    for (const Taps<Exact>& taps : exact) largest = std::max(largest, std::ranges::max(taps.weights));
    while (bits_ < kFractionBits && std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) ++bits_;
    for (const auto& [first, shares] : exact) {
      std::vector<int16_t>& weights = taps_.emplace_back(first, std::vector<int16_t>()).second;
      for (const double share : shares) weights.push_back(static_cast<int16_t>(std::lround(std::ldexp(share, bits_))));
    }
  }

  // The first levels of row `i` of the result, from rows that are `stride` apart.
  template <int kRun>
  std::array<uint8_t, kRun> row(int64_t i, const uint8_t* rows, int64_t stride) const {
    std::array<int32_t, kRun> sums;
    sums.fill(1 << (bits_ - 1));
    rows += taps_[i].first * stride;
    for (const int16_t weight : taps_[i].second) {
#pragma GCC unroll 4
      for (int at = 0; at < kRun; ++at) sums[at] += weight * static_cast<int16_t>(rows[at]);
      rows += stride;
    }
    std::array<uint8_t, kRun> levels;
    for (int at = 0; at < kRun; ++at) levels[at] = std::clamp<int16_t>(static_cast<int16_t>(sums[at] >> bits_), 0, 255);
    return levels;
  }

 private:
  struct Exact {
    using Real = double;
    using Weight = double;

    static Weight weight(Real share) { return share; }
  };

  int bits_ = 0;
  std::vector<std::pair<int64_t, std::vector<int16_t>>> taps_;
};

// Each strip of rows is transposed, so that its pixels go through the filter side by side.
Image filter_across(Filter filter, const Image& image, int64_t to) {
  constexpr int kStrip = 16;
  constexpr int kRun = 3 * kStrip;
  const ShortFilter across(filter, image.width, to);
  Image scaled{image.height, to, std::vector<uint8_t>(image.height * to * 3)};
  std::vector<uint8_t> columns(image.width * kRun);
  for (int64_t top = 0; top < image.height; top += kStrip) {
    const int64_t rows = std::min<int64_t>(kStrip, image.height - top);
    for (int64_t y = 0; y < rows; ++y) {
      const uint8_t* pixel = &image.rgb[(top + y) * image.width * 3];
      uint8_t* place = &columns[3 * y];
      for (int64_t left = image.width; left > 0; --left, pixel += 3, place += kRun) std::memcpy(place, pixel, 3);
    }
    for (int64_t x = 0; x < to; ++x) {
      const std::array<uint8_t, kRun> column = across.row<kRun>(x, columns.data(), kRun);
      uint8_t* place = &scaled.rgb[(top * to + x) * 3];
      for (int64_t y = 0; y < rows; ++y) std::memcpy(place + y * to * 3, &column[3 * y], 3);
    }
  }
  return scaled;
}

template <int kRun>
Image filter_down(Filter filter, const Image& image, int64_t to) {
  const ShortFilter down(filter, image.height, to);
  const int64_t levels = 3 * image.width;
  Image scaled{to, image.width, std::vector<uint8_t>(to * levels)};
  for (int64_t y = 0; y < to; ++y) {
    for (int64_t done = 0; done < levels; done += kRun) {
      const int64_t at = std::min(done, levels - kRun);  // The last run may overlap the one before.
      std::ranges::copy(down.row<kRun>(y, &image.rgb[at], levels), &scaled.rgb[y * levels + at]);
    }
  }
  return scaled;
}

}  // namespace

// Pillow scales the width first, and rounds in between.
Image resize_levels(Filter filter, std::span<const uint8_t> rgb, int64_t height, int64_t width, int64_t new_height,
                    int64_t new_width) {
  std::vector<uint8_t> narrow;
  if (new_width != width) rgb = narrow = scale_width<AsPillow>(filter, rgb.data(), height, width, new_width);
  return {new_height, new_width, scale_height<AsPillow>(filter, rgb.data(), height, new_width, new_height)};
}

std::vector<uint8_t> resize_channel(Filter filter, std::span<const uint8_t> levels, int64_t height, int64_t width,
                                    int64_t new_height, int64_t new_width) {
  std::vector<uint8_t> grey(3 * levels.size());
  for (size_t i = 0; i < grey.size(); ++i) grey[i] = levels[i / 3];
  grey = resize_levels(filter, grey, height, width, new_height, new_width).rgb;
  std::vector<uint8_t> resized(grey.size() / 3);
  for (size_t i = 0; i < resized.size(); ++i) resized[i] = grey[3 * i];
  return resized;
}

// As Pillow, the width first.
Image resize_as_torchvision(Filter filter, const Image& image, int64_t new_height, int64_t new_width) {
  constexpr int kRun = 64;
  const auto scale_down = 3 * new_width < kRun ? filter_down<3> : filter_down<kRun>;
  if (new_width == image.width) return new_height == image.height ? image : scale_down(filter, image, new_height);
  return scale_down(filter, filter_across(filter, image, new_width), new_height);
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
