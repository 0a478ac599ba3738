#include "nn/layers.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "graph/building.h"
#include "nn/axes.h"

namespace tachy::nn {
namespace {

Value mean(Reduction reduction, Value x) { return reduce(reduction, x) * (1 / static_cast<float>(x.dim(-1))); }

// The mean of `term` over each group of channels, as [groups].
Value group_means(Value image, int64_t groups, const std::function<Value(Value)>& term) {
  // Reductions run along rows, so these must read across the layout, which is slow. Adding bands first leaves less.
  const int64_t band = image.dim(0) / std::gcd(image.dim(0), 16);
  Value all = term(slice(image, 0, 0, band));
  for (int64_t top = band; top < image.dim(0); top += band) all = all + term(slice(image, 0, top, top + band));
  all = sum(permute(all, {2, 0, 1}), -1);
  all = sum(reshape(all, {groups, element_count(all.shape()) / groups}), -1);
  return reshape(all * (static_cast<float>(groups) / static_cast<float>(element_count(image.shape()))), {groups});
}

// Each channel's mean, and the inverse of its deviation. In two passes, as a million squares less the square of their
// mean would lose float32's digits.
std::pair<Value, Value> group_statistics(Value image, int64_t groups, float epsilon) {
  const auto by_channel = [&](Value by_group) { return repeat(by_group, image.dim(2) / groups, image.dim(2)); };
  const Value mean = by_channel(group_means(image, groups, std::identity()));
  const Value variance = group_means(image, groups, [&](Value band) { return (band - mean) * (band - mean); });
  return {mean, by_channel(rsqrt(variance + epsilon))};
}

}  // namespace

Value constant(Graph& graph, const std::vector<float>& row) {
  return graph.tensor(fmt::format("constant {}", fmt::join(row, " ")),
                      HostTensor::from(DType::f32, {std::ssize(row)}, row));
}

Value project(Value x, const Weights& w, int64_t width) { return matmul(x, w.weight({width, x.dim(-1)})); }

Value linear(Value x, const Weights& w, int64_t width) {
  const Value product = project(x, w, width);
  return product + w.bias(width);
}

Value gated_mlp(Value x, const Weights& w, int64_t hidden, Fn activation, const GatedNames& names) {
  const Value gate = apply(activation, {project(x, w / names.gate, hidden)});
  return project(gate * project(x, w / names.up, hidden), w / names.down, x.dim(-1));
}

Value add_lora(Value weight, Value down, Value up, float scale) {
  return matmul(cast(up, DType::f32), permute(cast(down, DType::f32), {1, 0})) * scale + weight;
}

Value rms(Value x, float epsilon) { return x * rsqrt(mean(Reduction::sum_squares, x) + epsilon); }

Value rms(Value x, float epsilon, int64_t span) {
  const Value means = reduce(Reduction::sum_squares, x, span) * (1 / static_cast<float>(span));
  return x * repeat(rsqrt(means + epsilon), span, x.dim(-1));
}

Value rms_norm(Value x, const Weights& w, float epsilon) { return rms(x, epsilon) * w.weight({x.dim(-1)}); }

Value rms_norm(Value x, const Weights& w, float epsilon, int64_t span) {
  return rms(x, epsilon, span) * tile(w.weight({span}), x.dim(-1));
}

Value layer_norm(Value x, float epsilon) { return rms(x - mean(Reduction::sum, x), epsilon); }

Value layer_norm(Value x, const Weights& w, float epsilon) {
  const Value scaled = layer_norm(x, epsilon) * w.weight({x.dim(-1)});
  return scaled + w.bias(x.dim(-1));
}

Value group_norm(Value x, const Weights& w, int64_t groups, float epsilon, Margin margin) {
  const auto [mean, factor] = group_statistics(drop_margin(x, margin), groups, epsilon);
  const Value scaled = (x - mean) * (factor * w.weight({x.dim(2)}));
  return scaled + w.bias(x.dim(2));
}

Value group_norm(Value x, int64_t groups, float epsilon) {
  constexpr int64_t kMostImages = 256;
  expect(x.rank() >= 3 && x.dim(0) <= kMostImages && x.dim(-1) % groups == 0, "group_norm",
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

Value embed_patches(Value images, const Weights& w, int64_t patch, int64_t width) {
  const int64_t count = images.dim(0);
  const int64_t down = images.dim(1) / patch;
  const int64_t across = images.dim(2) / patch;
  const int64_t channels = images.dim(3);
  const int64_t inputs = patch * patch * channels;
  const Value grid = permute(reshape(images, {count, down, patch, across, patch * channels}), {0, 1, 3, 2, 4});
  const Value filters = permute(w.weight({width, channels, patch, patch}), {0, 2, 3, 1});
  const Value product = matmul(reshape(grid, {count, down * across, inputs}), reshape(filters, {width, inputs}));
  return product + w.bias(width);
}

}  // namespace tachy::nn
