#include "models/music3/transformer.h"

#include <numbers>

#include "nn/axes.h"
#include "nn/guided_pair.h"
#include "nn/layers.h"
#include "nn/transformer/pair_rows.h"

namespace tachy::music3 {
namespace {

constexpr float kLayerNormEpsilon = 1e-5F;
constexpr float kTurn = 2 * std::numbers::pi_v<float>;
constexpr float kTheta = 10'000;

Value embed_time(Value time, const nn::Weights& w, const FlowConfig& c) {
  const int64_t half = c.time_features / 2;
  const int64_t width = c.heads * c.head_dim;
  const Value frequencies = reshape((w / "time_proj").weight({half, 1}), {half});
  const Value angles = time * kTurn * frequencies;
  const Value h = silu(nn::linear(concat({cos(angles), sin(angles)}, -1), w / "time_embed.linear_1", width));
  return nn::linear(h, w / "time_embed.linear_2", width);
}

// x plus its convolution by one tap.
Value add_mixed_channels(Value x, const nn::Weights& w) {
  const int64_t width = x.dim(-1);
  return convolve(x, reshape(w.weight({width, width, 1}), {width, width}), {0}) + x;
}

// Only a head's first columns turn, and the rest have a frequency of 0.
nn::Rotary partial_rotary(Graph& graph, int64_t rows, const FlowConfig& c) {
  std::vector<float> frequencies = nn::rotary_frequencies(c.rotated, kTheta);
  frequencies.resize(c.head_dim / 2);
  return {reshape(nn::range(graph, rows), {1, rows, 1}), frequencies};
}

Value self_attention(Value h, Value counts, const nn::Rotary& rotary, const nn::Weights& w, const FlowConfig& c) {
  const auto rotated = [&](const char* name) {
    return rotary.rotate(matmul(h, nn::pair_rows((w / name).weight({h.dim(-1), h.dim(-1)}), c.rotated)));
  };
  const Value queries = rotated("to_q");
  const Value keys = rotated("to_k");
  const Value values = nn::project(h, w / "to_v", h.dim(-1));
  const KeyValues seen{with_length(keys, counts, 1), with_length(values, counts, 1)};
  return nn::project(attention(queries, {seen}, c.head_dim), w / "to_out.0", h.dim(-1));
}

Value feed_forward(Value h, const nn::Weights& w, int64_t hidden) {
  const Value matrix = (w / "ff_in").weight({2 * hidden, h.dim(-1)});
  const Value bias = (w / "ff_in").bias(2 * hidden);
  const auto half = [&](int64_t first) {
    return matmul(h, slice(matrix, 0, first, first + hidden)) + slice(bias, 0, first, first + hidden);
  };
  const Value gate = silu(half(hidden));
  return nn::linear(gate * half(0), w / "ff_out", h.dim(-1));
}

}  // namespace

Value encode_condition(Value hidden, const nn::Weights& w, const FlowConfig& config) {
  return nn::convolution(hidden, w / "proj", config.condition, {3}, {.padding = {1}});
}

Value velocities(const Step& step, const nn::Weights& w, const FlowConfig& config) {
  Graph& graph = step.latents.graph();
  const Value time = nn::for_pair(embed_time(step.time, w, config));
  const Value latents = nn::for_pair(step.latents);
  const Value only_first = reshape(nn::constant(graph, {1, 0}), {2, 1, 1});
  Value x = add_mixed_channels(concat({latents, latents * 0, step.condition * only_first}, -1), w / "preprocess_conv");
  x = concat({time, nn::project(x, w / "proj_in", time.dim(-1))}, 1);
  const nn::Rotary rotary = partial_rotary(graph, x.dim(1), config);
  for (int64_t i = 0; i < config.layers; ++i) {
    const nn::Weights block = w / "transformer_blocks" / i;
    {
      const Graph::Scope scope(graph, "attention");
      const Value h = nn::layer_norm(x, block / "norm1", kLayerNormEpsilon);
      x = x + self_attention(h, step.counts, rotary, block / "attn", config);
    }
    const Graph::Scope scope(graph, "mlp");
    x = x + feed_forward(nn::layer_norm(x, block / "norm2", kLayerNormEpsilon), block, config.hidden);
  }
  x = add_mixed_channels(nn::project(x, w / "proj_out", config.channels), w / "postprocess_conv");
  return slice(x, 1, 1, x.dim(1));
}

}  // namespace tachy::music3
