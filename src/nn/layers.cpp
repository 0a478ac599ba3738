#include "nn/layers.h"

#include <fmt/format.h>

#include <cmath>

#include "quant/formats.h"

namespace tachy::nn {
namespace {

Value mean(Reduction reduction, Value x) { return reduce(reduction, x) * (1 / static_cast<float>(x.dim(-1))); }

Value paired_angles(Value positions, const std::vector<float>& frequencies) {
  std::vector<float> twice;
  for (const float frequency : frequencies) twice.insert(twice.end(), 2, frequency);
  return positions * constant(positions.graph(), twice);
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

Value layer_norm(Value x, float epsilon) { return rms(x - mean(Reduction::sum, x), epsilon); }

Value layer_norm(Value x, const Weights& w, float epsilon) {
  const Value scaled = layer_norm(x, epsilon) * w.weight({x.dim(-1)});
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

std::vector<float> rotary_frequencies(int64_t head_dim, float theta) {
  std::vector<float> frequencies;
  for (int64_t column = 0; column < head_dim; column += 2) {
    frequencies.push_back(1 / std::pow(theta, static_cast<float>(column) / static_cast<float>(head_dim)));
  }
  return frequencies;
}

Value turns_of(Value angles) {
  const auto alternating = [&](float even, float odd) {
    return tile(constant(angles.graph(), {even, odd}), angles.dim(-1));
  };
  return cos(angles) * alternating(1, 0) + sin(angles) * alternating(0, 1);
}

Rotary::Rotary(Graph& graph, int64_t rows, int64_t head_dim, float theta, bool bf16_frequencies) {
  std::vector<float> turns(rows * head_dim);
  const std::vector<float> frequencies = rotary_frequencies(head_dim, theta);
  for (int64_t column = 0; column < head_dim; column += 2) {
    float frequency = frequencies[column / 2];
    if (bf16_frequencies) frequency = from_bf16(to_bf16(frequency));
    for (int64_t row = 0; row < rows; ++row) {
      const float angle = static_cast<float>(row) * frequency;
      turns[row * head_dim + column] = std::cos(angle);
      turns[row * head_dim + column + 1] = std::sin(angle);
    }
  }
  turns_ = graph.tensor(fmt::format("rotary {} {} {} {}", rows, head_dim, theta, bf16_frequencies),
                        HostTensor::from(DType::f32, {rows, head_dim}, std::move(turns)));
}

Rotary::Rotary(Value positions, const std::vector<float>& frequencies)
    : turns_(turns_of(paired_angles(positions, frequencies))) {}

Rotary::Rotary(Value positions, const std::vector<float>& frequencies, const std::vector<int64_t>& axes) {
  const auto along = [&](int64_t axis) {
    std::vector<float> own(frequencies.size());
    for (size_t pair = 0; pair < own.size(); ++pair) own[pair] = axes[pair] == axis ? frequencies[pair] : 0;
    return paired_angles(slice(positions, -1, axis, axis + 1), own);
  };
  Value angles = along(0);
  for (int64_t axis = 1; axis < positions.dim(-1); ++axis) angles = angles + along(axis);
  turns_ = turns_of(angles);
}

Rotary Rotary::by_axis(Value positions, const std::vector<int64_t>& columns, float theta) {
  std::vector<float> frequencies;
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < std::ssize(columns); ++axis) {
    for (const float frequency : rotary_frequencies(columns[axis], theta)) frequencies.push_back(frequency);
    axes.resize(frequencies.size(), axis);
  }
  return {positions, frequencies, axes};
}

Rotary Rotary::at(Value positions) const {
  Rotary moved = *this;
  moved.turns_ = gather(turns_, positions);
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

Value Rotary::rotate(Value pairs) const { return turn_pairs(pairs, tile(turns_, pairs.dim(-1))); }

}  // namespace tachy::nn
