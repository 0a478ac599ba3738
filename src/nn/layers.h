// Layers that several models share.
#pragma once

#include "graph/ops.h"
#include "nn/spatial/convolution.h"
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

// x over its root mean square, without a weight and with one.
Value rms(Value x, float epsilon);
Value rms_norm(Value x, const Weights& w, float epsilon);
// The same for each run of `span` columns, such as a head. All runs share the weight.
Value rms(Value x, float epsilon, int64_t span);
Value rms_norm(Value x, const Weights& w, float epsilon, int64_t span);
Value layer_norm(Value x, float epsilon);
Value layer_norm(Value x, const Weights& w, float epsilon);
// Without weights, over [batch, any axes, channels]; and with them, over one image whose margin does not count.
Value group_norm(Value x, int64_t groups, float epsilon);
Value group_norm(Value x, const Weights& w, int64_t groups, float epsilon, Margin margin);

// A convolution whose stride is its size: images [n, height, width, channels] to tokens [n, patches, `width`].
Value embed_patches(Value images, const Weights& w, int64_t patch, int64_t width);

}  // namespace tachy::nn
