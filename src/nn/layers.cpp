#include "nn/layers.h"

#include <fmt/format.h>

#include <cmath>

#include "quant/formats.h"

namespace tachy::nn {
namespace {

Value mean(Reduction reduction, Value x) { return reduce(reduction, x) * (1 / static_cast<float>(x.dim(-1))); }

}  // namespace

Value project(Value x, const Weights& w, int64_t width) { return matmul(x, w.weight({width, x.dim(-1)})); }

Value linear(Value x, const Weights& w, int64_t width) {
  const Value product = project(x, w, width);
  return product + w.bias(width);
}

Value rms(Value x, float epsilon) { return x * rsqrt(mean(Reduction::sum_squares, x) + epsilon); }

Value rms(Value x, float epsilon, int64_t span) {
  const Value means = reduce(Reduction::sum_squares, x, span) * (1 / static_cast<float>(span));
  return x * repeat(rsqrt(means + epsilon), span, x.dim(-1));
}

Value rms_norm(Value x, const Weights& w, float epsilon) { return rms(x, epsilon) * w.weight({x.dim(-1)}); }

Value layer_norm(Value x, const Weights& w, float epsilon) {
  const Value scaled = rms(x - mean(Reduction::sum, x), epsilon) * w.weight({x.dim(-1)});
  return scaled + w.bias(x.dim(-1));
}

Value embed_patches(Value images, const Weights& w, int64_t patch, int64_t width) {
  const int64_t count = images.dim(0);
  const int64_t down = images.dim(1) / patch;
  const int64_t across = images.dim(2) / patch;
  const int64_t channels = images.dim(3);
  const int64_t depth = patch * patch * channels;
  const Value grid = permute(reshape(images, {count, down, patch, across, patch * channels}), {0, 1, 3, 2, 4});
  const Value filters = permute(w.weight({width, channels, patch, patch}), {0, 2, 3, 1});
  const Value product = matmul(reshape(grid, {count, down * across, depth}), reshape(filters, {width, depth}));
  return product + w.bias(width);
}

Rotary::Rotary(Graph& graph, int64_t rows, int64_t head_dim, float theta, bool bf16_frequencies) {
  std::vector<float> cosines(rows * head_dim);
  std::vector<float> sines(rows * head_dim);
  for (int64_t column = 0; column < head_dim; column += 2) {
    // In float32, as the references compute it.
    float frequency = 1 / std::pow(theta, static_cast<float>(column) / static_cast<float>(head_dim));
    if (bf16_frequencies) frequency = from_bf16(to_bf16(frequency));
    for (int64_t row = 0; row < rows; ++row) {
      const float angle = static_cast<float>(row) * frequency;
      const int64_t at = row * head_dim + column;
      cosines[at] = cosines[at + 1] = std::cos(angle);
      sines[at + 1] = std::sin(angle);
      sines[at] = -sines[at + 1];
    }
  }
  const auto table = [&](std::string_view kind, std::vector<float>& elements) {
    return graph.tensor(fmt::format("rotary {} {} {} {} {}", kind, rows, head_dim, theta, bf16_frequencies),
                        HostTensor::from(DType::f32, {rows, head_dim}, std::move(elements)));
  };
  cosines_ = table("cos", cosines);
  signed_sines_ = table("sin", sines);
}

Rotary::Rotary(Value positions, const std::vector<float>& frequencies) {
  std::vector<float> both_ways;
  for (const float frequency : frequencies) both_ways.insert(both_ways.end(), {-frequency, frequency});
  const Value angles =
      positions * positions.graph().tensor(fmt::format("rotary frequencies {}", fmt::join(frequencies, " ")),
                                           HostTensor::from(DType::f32, {std::ssize(both_ways)}, both_ways));
  cosines_ = cos(angles);
  signed_sines_ = sin(angles);
}

Rotary Rotary::at(Value positions) const {
  Rotary moved = *this;
  moved.cosines_ = gather(cosines_, positions);
  moved.signed_sines_ = gather(signed_sines_, positions);
  return moved;
}

Value Rotary::project(Value x, const Weights& w, int64_t heads) const { return rotate(project_pairs(x, w, heads)); }

Value Rotary::project_and_norm(Value x, const Weights& w, int64_t heads, const Weights& norm, float epsilon) const {
  const Value scale = reshape(permute(reshape(norm.weight({head_dim()}), {2, head_dim() / 2}), {1, 0}), {head_dim()});
  return rotate(rms(project_pairs(x, w, heads), epsilon, head_dim()) * tile(scale, heads * head_dim()));
}

Value Rotary::project_pairs(Value x, const Weights& w, int64_t heads) const {
  const Shape shape{heads * head_dim(), x.dim(-1)};
  const Value halves = reshape(w.weight(shape), {heads, 2, head_dim() / 2, x.dim(-1)});
  return matmul(x, reshape(permute(halves, {0, 2, 1, 3}), shape));
}

Value Rotary::rotate(Value pairs) const {
  return pairs * tile(cosines_, pairs.dim(-1)) + swap_pairs(pairs) * tile(signed_sines_, pairs.dim(-1));
}

}  // namespace tachy::nn
