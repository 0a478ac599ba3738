#include "nn/layers.h"

#include <fmt/format.h>

namespace tachy::nn {
namespace {

Value mean(Reduction reduction, Value x) { return reduce(reduction, x) * (1 / static_cast<float>(x.dim(-1))); }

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

}  // namespace tachy::nn
