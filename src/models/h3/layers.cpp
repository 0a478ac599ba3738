#include "models/h3/layers.h"

#include <fmt/core.h>

#include "nn/layers.h"

namespace tachy::h3 {
namespace {

nn::Rotary rotary_by_axis(Value positions, int64_t head_dim, int64_t axis_pairs, float theta) {
  std::vector<float> frequencies;
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < 3; ++axis) {
    for (const float frequency : nn::rotary_frequencies(2 * axis_pairs, theta)) frequencies.push_back(frequency);
    axes.resize(frequencies.size(), axis);
  }
  frequencies.resize(head_dim / 2, 0);
  axes.resize(head_dim / 2, 0);
  return {positions, frequencies, axes};
}

Value rounded(Value x) { return cast(cast(x, DType::bf16), DType::f32); }

}  // namespace

Rotary3d::Rotary3d(Value positions, int64_t head_dim, int64_t axis_pairs, float theta, std::string part)
    : rotary_(rotary_by_axis(positions, head_dim, axis_pairs, theta)), pairs_(3 * axis_pairs), part_(std::move(part)) {}

Value Rotary3d::paired(Value weight) const {
  const int64_t rows = weight.dim(0);
  std::vector<int32_t> order(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t column = row % rotary_.head_dim();
    order[row] = static_cast<int32_t>(column < 2 * pairs_ ? row - column + column / 2 + column % 2 * pairs_ : row);
  }
  // A preset's weights are known by their largest tensor, which this is, so its name starts as theirs do.
  const Value table = weight.graph().tensor(fmt::format("{}.pairs of {} rows", part_, rows),
                                            HostTensor::from(DType::i32, {rows}, std::move(order)));
  return reshape(gather(reshape(weight, {rows, element_count(weight.shape()) / rows}), table), weight.shape());
}

Value swiglu(Value x, const nn::Weights& w, int64_t hidden, Biases biases) {
  const nn::Weights both = w / "net.0.proj";
  const Value matrix = both.weight({2 * hidden, x.dim(-1)});
  const auto half = [&](int64_t first) {
    const Value product = matmul(x, slice(matrix, 0, first, first + hidden));
    return biases == Biases::with ? product + slice(both.bias(2 * hidden), 0, first, first + hidden) : product;
  };
  const Value values = half(0);
  const Value h = values * silu(half(hidden));
  return biases == Biases::with ? nn::linear(h, w / "net.2", x.dim(-1)) : nn::project(h, w / "net.2", x.dim(-1));
}

Value split_channels(Value x) {
  const Value high = rounded(x);
  return concat({high, x - high, cast(x, DType::f32)}, -1);
}

Value split_weights(Value w, int64_t channel_axis) {
  const Value high = rounded(w);
  return concat({high, high, w - high}, channel_axis);
}

}  // namespace tachy::h3
