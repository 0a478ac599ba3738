#include "nn/spatial/levels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/blends.h"
#include "nn/activations.h"
#include "nn/axes.h"

namespace tachy::nn {
namespace {

// A blend for each scaled element.
struct Filter {
  std::string name;
  std::vector<Blend> blends;
};

// Sums `term(source, weight)` over each blend, in order.
Value filter_axis(Value x, int64_t axis, const Filter& filter, const std::function<Value(Value)>& finish,
                  const std::function<Value(Value, Value)>& term = std::multiplies()) {
  const int64_t to = std::ssize(filter.blends);
  int64_t taps = 0;
  for (const Blend& blend : filter.blends) taps = std::max(taps, std::ssize(blend.weights));
  std::vector<int32_t> sources(taps * to);
  std::vector<float> weights(taps * to);
  for (int64_t i = 0; i < to; ++i) {
    const Blend& blend = filter.blends[i];
    for (int64_t tap = 0; tap < taps; ++tap) {
      sources[tap * to + i] = static_cast<int32_t>(blend.first + tap);  // Lookups clamp it.
      if (tap < std::ssize(blend.weights)) weights[tap * to + i] = static_cast<float>(blend.weights[tap]);
    }
  }
  const std::string name = fmt::format("{} from {} to {}", filter.name, x.dim(axis), to);
  const Value all_sources = x.graph().tensor(name + " rows", HostTensor::from(DType::i32, {taps * to}, sources));
  const Value all_weights = x.graph().tensor(name + " weights", HostTensor::from(DType::f32, {taps * to, 1}, weights));

  axis += x.rank();
  const Value scaled = along(cast(move_axis(x, axis, 0), DType::f32), 0, [&](Value table) {
    const auto at = [&](int64_t tap) {
      const auto own = [&](Value all) { return slice(all, 0, tap * to, (tap + 1) * to); };
      return term(choose(table, own(all_sources)), own(all_weights));
    };
    Value sum = at(0);
    for (int64_t tap = 1; tap < taps; ++tap) sum = sum + at(tap);
    return finish(sum);
  });
  return move_axis(scaled, 0, axis);
}

// Of a whole number that is not negative.
Value shift_right(Value x, int bits) { return cast(x * std::ldexp(1.0F, -bits), DType::i32); }

Value to_nearest_even(Value x) {
  constexpr float kNoFraction = 1 << 23;
  return x + kNoFraction - kNoFraction;
}

Filter area_filter(int64_t from, int64_t to, bool whole) {
  return {whole ? "box" : "area", area_blends(from, to, whole)};
}

// To enlarge, OpenCV blends two neighbours, with weights of 11 bits.
Filter linear_filter(int64_t from, int64_t to) {
  const double growth = static_cast<double>(to) / static_cast<double>(from);
  Filter filter{"blend"};
  for (int64_t i = 0; i < to; ++i) {
    const auto first = static_cast<int64_t>(static_cast<double>(i) * (1 / growth));
    auto share = static_cast<float>(static_cast<double>(i + 1) - static_cast<double>(first + 1) * growth);
    share = share <= 0 ? 0 : share - std::floor(share);
    filter.blends.push_back({first, {std::rint((1 - share) * 2048), std::rint(share * 2048)}});
  }
  return filter;
}

Value enlarge_by_blending(Value x, int64_t height, int64_t width) {
  // The product has 26 bits, so the weight's low six go first.
  const auto high_half = [](Value source, Value weight) {
    const Value high = shift_right(weight, 6);
    return shift_right(source * high + shift_right(source * (weight - high * 64), 6), 10);
  };
  x = filter_axis(x, -1, linear_filter(x.dim(-1), width), [](Value sum) { return shift_right(sum, 4); });
  return filter_axis(
      x, -2, linear_filter(x.dim(-2), height), [](Value sum) { return shift_right(sum + 2, 2); }, high_half);
}

// Keys's, with a = -1/2.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// Its weights are int16, with as many bits of fraction as the largest leaves room for.
Value bicubic_axis(Value x, int64_t axis, int64_t to) {
  const int64_t from = x.dim(axis);
  if (from == to) return x;
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double unit = std::max(scale, 1.0);
  Filter filter{"bicubic"};
  double largest = 0;
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    const auto first = std::max<int64_t>(std::floor(centre - 2 * unit + 0.5), 0);
    std::vector<double>& weights = filter.blends.emplace_back(Blend{first}).weights;
    for (int64_t source = first; source < std::min<int64_t>(std::floor(centre + 2 * unit + 0.5), from); ++source) {
      weights.push_back(cubic(std::abs(static_cast<double>(source) - centre + 0.5) * (1 / unit)));
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) largest = std::max(largest, weight /= sum);
  }
  int bits = 0;
  while (bits < 22 && std::round(std::ldexp(largest, bits + 1)) <= INT16_MAX) ++bits;
  for (Blend& blend : filter.blends) {
    for (double& weight : blend.weights) weight = std::ldexp(std::round(std::ldexp(weight, bits)), -bits);
  }
  return filter_axis(x, axis, filter, [](Value sum) { return cast(clamp(sum + 0.5F, 0, 255), DType::i32); });
}

}  // namespace

Value resize_area(Value levels, int64_t height, int64_t width) {
  const int64_t from_height = levels.dim(-2);
  const int64_t from_width = levels.dim(-1);
  if (from_height == height && from_width == width) return levels;
  if (from_height < height || from_width < width) return enlarge_by_blending(levels, height, width);
  const bool whole = from_height % height == 0 && from_width % width == 0;
  const Value narrow = filter_axis(levels, -1, area_filter(from_width, width, whole), std::identity());
  return filter_axis(narrow, -2, area_filter(from_height, height, whole), [&](Value sum) {
    if (from_height == 2 * height && from_width == 2 * width) return shift_right(sum + 2, 2);
    const int64_t box = from_height / height * (from_width / width);
    return to_nearest_even(whole ? sum * (1 / static_cast<float>(box)) : sum);
  });
}

Value resize_bicubic(Value levels, int64_t height, int64_t width) {
  return bicubic_axis(bicubic_axis(levels, -1, width), -2, height);
}

}  // namespace tachy::nn
