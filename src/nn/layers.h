// Layers that several models share.
#pragma once

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

// Unlike a scalar, it is not compiled into a kernel, so steps that differ only in it share one.
Value constant(Graph& graph, const std::vector<float>& row);

// x W^T, and x W^T + b.
Value project(Value x, const Weights& w, int64_t width);
Value linear(Value x, const Weights& w, int64_t width);

// What a checkpoint calls the three matrices of a gated MLP.
struct GatedNames {
  std::string gate = "gate_proj", up = "up_proj", down = "down_proj";
};
// down(activation(gate(x)) * up(x)), without biases.
Value gated_mlp(Value x, const Weights& w, int64_t hidden, Fn activation, const GatedNames& names = {});

// A weight plus `scale * up * down`, for factors [rank, inputs] and [outputs, rank].
Value add_lora(Value weight, Value down, Value up, float scale);

// x over its root mean square, without a weight.
Value rms(Value x, float epsilon);
// The same for each run of `span` columns.
Value rms(Value x, float epsilon, int64_t span);
Value rms_norm(Value x, const Weights& w, float epsilon);
Value layer_norm(Value x, float epsilon);
Value layer_norm(Value x, const Weights& w, float epsilon);

// A convolution whose stride is its size: images [n, height, width, channels] to tokens [n, patches, `width`].
Value embed_patches(Value images, const Weights& w, int64_t patch, int64_t width);

// In float32, as the references compute them.
std::vector<float> rotary_frequencies(int64_t head_dim, float theta);

// What `turn_pairs` takes, from each pair's angle in both its columns.
Value turns_of(Value angles);

// Rotary position embedding, for checkpoints that pair column j of a head with column j + head_dim / 2.
class Rotary {
 public:
  // At positions 0 to `rows` - 1. A PyTorch model that was cast to bf16 has `bf16_frequencies`.
  Rotary(Graph& graph, int64_t rows, int64_t head_dim, float theta, bool bf16_frequencies = false);
  // At `positions`, i32 [batch, rows, 1], with a frequency for each pair. It needs no table.
  Rotary(Value positions, const std::vector<float>& frequencies);
  // At `positions` [batch, rows, axes]. Pair j turns with axis `axes[j]`.
  Rotary(Value positions, const std::vector<float>& frequencies, const std::vector<int64_t>& axes);
  // At `positions` [batch, rows, axes]. Each axis in turn has so many columns of a head, as a head of its own.
  static Rotary by_axis(Value positions, const std::vector<int64_t>& columns, float theta);
  // At `positions`, i32 [batch, rows], all below this one's `rows`.
  [[nodiscard]] Rotary at(Value positions) const;

  [[nodiscard]] int64_t head_dim() const { return turns_.dim(-1); }
  // Projects x to `heads` rotated heads. Within each, the columns come out with the pairs side by side, which keeps
  // the rotation local; a query's product with a key does not notice, as both are reordered alike.
  [[nodiscard]] Value project(Value x, const Weights& w, int64_t heads) const;
  // The same, with an RMS norm of each head before it is rotated.
  [[nodiscard]] Value project_and_norm(Value x, const Weights& w, int64_t heads, const Weights& norm,
                                       float epsilon) const;
  // For checkpoints whose pairs already lie side by side.
  [[nodiscard]] Value rotate(Value pairs) const;

 private:
  [[nodiscard]] Value project_pairs(Value x, const Weights& w, int64_t heads) const;

  Value turns_;
};

}  // namespace tachy::nn
