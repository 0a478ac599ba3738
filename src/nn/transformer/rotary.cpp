#include "nn/transformer/rotary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/building.h"
#include "nn/layers.h"
#include "nn/transformer/pair_rows.h"
#include "quant/formats.h"

namespace tachy::nn {
namespace {

Value paired_angles(Value positions, const std::vector<float>& frequencies) {
  std::vector<float> twice;
  for (const float frequency : frequencies) twice.insert(twice.end(), 2, frequency);
  return positions * constant(positions.graph(), twice);
}

// What `turn_pairs` takes, from each pair's angle in both its columns.
Value turns_of(Value angles) {
  const auto alternating = [&](float even, float odd) {
    return tile(constant(angles.graph(), {even, odd}), angles.dim(-1));
  };
  return cos(angles) * alternating(1, 0) + sin(angles) * alternating(0, 1);
}

// Reorders the columns of each head of a vector, as `project_pairs` does those of a product.
Value side_by_side(Value row, int64_t head_dim) {
  const Value halves = reshape(row, {row.dim(0) / head_dim, 2, head_dim / 2});
  return reshape(permute(halves, {0, 2, 1}), row.shape());
}

}  // namespace

Value rotate(Value x, Value angles, int64_t head_dim, Pairs pairs) {
  const int64_t half = angles.dim(-1);
  const auto spans = [](int64_t own, int64_t rows) { return own == 1 || own == rows; };
  const bool fits = angles.rank() <= x.rank() &&
                    std::equal(angles.shape().rbegin() + 1, angles.shape().rend(), x.shape().rbegin() + 1, spans);
  expect(x.dim(-1) % head_dim == 0 && head_dim % 2 == 0 && 2 * half <= head_dim && fits, "rotate",
         "needs whole heads of an even size, and at most an angle for each pair of each row", {x, angles});
  if (pairs == Pairs::adjacent) {
    const Value both = repeat(pad(angles, -1, 0, head_dim / 2 - half), 2, head_dim);
    return turn_pairs(x, tile(turns_of(both), x.dim(-1)));
  }
  const auto by_head = [](Value row, int64_t width) {
    Shape shape = row.shape();
    shape.back() /= width;
    shape.push_back(width);
    return reshape(row, shape);
  };
  const Value heads = by_head(x, head_dim);
  const Value turn = by_head(angles, half);
  const Value a = slice(heads, -1, 0, half);
  const Value b = slice(heads, -1, half, 2 * half);
  std::vector<Value> parts{a * cos(turn) - b * sin(turn), b * cos(turn) + a * sin(turn)};
  if (2 * half < head_dim) parts.push_back(cast(slice(heads, -1, 2 * half, head_dim), DType::f32));
  return reshape(concat(parts, -1), x.shape());
}

std::vector<float> rotary_frequencies(int64_t head_dim, float theta) {
  std::vector<float> frequencies;
  for (int64_t column = 0; column < head_dim; column += 2) {
    frequencies.push_back(1 / std::pow(theta, static_cast<float>(column) / static_cast<float>(head_dim)));
  }
  return frequencies;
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

Value Rotary::linear(Value x, const Weights& w, int64_t heads) const {
  const Value product = project(x, w, heads);
  // A rotation is linear, so the bias takes its own, once.
  return product + rotate(side_by_side(w.bias(product.dim(-1)), head_dim()));
}

Value Rotary::project_and_norm(Value x, const Weights& w, int64_t heads, const Weights& norm, float epsilon) const {
  const Value scale = side_by_side(norm.weight({head_dim()}), head_dim());
  return rotate(rms(project_pairs(x, w, heads), epsilon, head_dim()) * tile(scale, heads * head_dim()));
}

Value Rotary::project_pairs(Value x, const Weights& w, int64_t heads) const {
  return matmul(x, pair_rows(w.weight({heads * head_dim(), x.dim(-1)}), head_dim()));
}

Value Rotary::rotate(Value pairs) const { return turn_pairs(pairs, tile(turns_, pairs.dim(-1))); }

}  // namespace tachy::nn
