#include "nn/image.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "graph/building.h"
#include "nn/axes.h"

namespace tachy::nn {
namespace {

constexpr int64_t kMostPictures = 256;

// 1 for each of `columns` and then 0 for each of `margin`, in every row of this shape.
Value mask(Graph& graph, int64_t columns, int64_t margin, const Shape& shape) {
  std::vector<float> ones(element_count(shape));
  for (int64_t i = 0; i < std::ssize(ones); i += columns + margin) std::fill_n(&ones[i], columns, 1.0F);
  return graph.tensor(fmt::format("mask {} {}", columns, to_string(shape)),
                      HostTensor::from(DType::f32, shape, std::move(ones)));
}

// The margin must be clear, unless the filter is a single pixel.
Value filter(Value x, const Weights& w, int64_t width, int64_t size) {
  std::vector<int64_t> taps;
  for (int64_t row = -size / 2; row <= size / 2; ++row) {
    for (int64_t column = -size / 2; column <= size / 2; ++column) taps.push_back(row * x.dim(1) + column);
  }
  const Value by_tap = permute(w.weight({width, x.dim(2), size, size}), {0, 2, 3, 1});
  const Value product = convolve(x, reshape(by_tap, {width, size * size * x.dim(2)}), taps);
  return product + w.bias(width);
}

// The mean of `term` over each group of channels, as [groups].
Value group_means(Value picture, int64_t groups, const std::function<Value(Value)>& term) {
  // Reductions run along rows, so these must read across the layout, which is slow. Adding bands first leaves less.
  const int64_t band = picture.dim(0) / std::gcd(picture.dim(0), 16);
  Value all = term(slice(picture, 0, 0, band));
  for (int64_t top = band; top < picture.dim(0); top += band) all = all + term(slice(picture, 0, top, top + band));
  all = sum(permute(all, {2, 0, 1}), -1);
  all = sum(reshape(all, {groups, element_count(all.shape()) / groups}), -1);
  return reshape(all * (static_cast<float>(groups) / static_cast<float>(element_count(picture.shape()))), {groups});
}

// Each channel's mean, and the inverse of its deviation. In two passes, as a million squares less the square of their
// mean would lose float32's digits.
std::pair<Value, Value> group_statistics(Value picture, int64_t groups, float epsilon) {
  const auto by_channel = [&](Value by_group) { return repeat(by_group, picture.dim(2) / groups, picture.dim(2)); };
  const Value mean = by_channel(group_means(picture, groups, std::identity()));
  const Value variance = group_means(picture, groups, [&](Value band) { return (band - mean) * (band - mean); });
  return {mean, by_channel(rsqrt(variance + epsilon))};
}

}  // namespace

Value add_margin(Value x) { return pad(x, 1, 0, 1); }

Value drop_margin(Value x) { return slice(x, 1, 0, x.dim(1) - 1); }

Value as_long_rows(Value x) { return reshape(x, {x.dim(0), x.dim(1) * x.dim(2)}); }

Value convolution(Value x, const Weights& w, int64_t width, int64_t size) {
  return filter(size == 1 ? x : x * mask(x.graph(), x.dim(1) - 1, 1, {x.dim(1), 1}), w, width, size);
}

// The mask's broadcast doubles the pixels, and the margin too.
Value doubling_convolution(Value x, const Weights& w, int64_t width) {
  const Shape& size = x.shape();
  const Value ones = mask(x.graph(), 2 * size[1] - 2, 2, {2, size[1], 2, 1});
  const Value doubled = reshape(x, {size[0], 1, size[1], 1, size[2]}) * ones;
  return drop_margin(filter(reshape(doubled, {2 * size[0], 2 * size[1], size[2]}), w, width, 3));
}

Value group_norm(Value x, const Weights& w, int64_t groups, float epsilon) {
  const auto [mean, factor] = group_statistics(drop_margin(x), groups, epsilon);
  const Value scaled = (x - mean) * (factor * w.weight({x.dim(2)}));
  return scaled + w.bias(x.dim(2));
}

Value group_norm(Value x, int64_t groups, float epsilon) {
  expect(x.rank() >= 3 && x.dim(0) <= kMostPictures && x.dim(-1) % groups == 0, "group_norm",
         "needs [batch of at most 256, any axes, channels in whole groups]", {x});
  std::vector<Value> normed;
  for (int64_t i = 0; i < x.dim(0); ++i) {
    const Value one = slice(x, 0, i, i + 1);
    const auto [mean, factor] =
        group_statistics(reshape(one, {x.dim(1), row_count(one.shape()) / x.dim(1), x.dim(-1)}), groups, epsilon);
    normed.push_back((one - mean) * factor);
  }
  return concat(normed, 0);
}

}  // namespace tachy::nn
