#include "nn/transformer/encoder.h"

#include <cmath>

#include "nn/activations.h"
#include "nn/layers.h"

namespace tachy::nn {
namespace {

Value scaled(Value branch, const Weights& w, const std::optional<std::string>& scale) {
  return scale ? branch * w.parameter(*scale, {branch.dim(-1)}) : branch;
}

Value attend(Value x, const Weights& w, const EncoderLayer::Attention& a, float epsilon) {
  const Graph::Scope scope(x.graph(), "attention");
  const int64_t width = x.dim(-1);
  const Value h = layer_norm(x, w / a.norm, epsilon);
  const auto part = [&](const std::string& name, int64_t third) {
    if (!a.fused) return linear(h, w / name, width);
    const auto own = [&](Value all) { return slice(all, 0, third * width, (third + 1) * width); };
    const Value product = matmul(h, own((w / *a.fused).weight({3 * width, width})));
    return product + own((w / *a.fused).bias(3 * width));
  };
  const Value q = part(a.queries, 0);
  const Value k = part(a.keys, 1);
  const Value v = part(a.values, 2);
  const Scores scores{.scale = static_cast<float>(1 / std::sqrt(a.head_dim)), .bias = a.bias};
  return x + scaled(linear(attention(q, {k, v}, a.head_dim, scores), w / a.out, width), w, a.scale);
}

Value feed_forward(Value x, const Weights& w, const EncoderLayer::Mlp& m, float epsilon) {
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = layer_norm(x, w / m.norm, epsilon);
  const Value up = linear(h, w / m.up, m.gated ? 2 * m.hidden : m.hidden);
  const Value active = m.gated            ? gated(m.activation, up)
                       : m.sharpness == 1 ? apply(m.activation, {up})
                                          : apply(m.activation, {up * m.sharpness}) * (1 / m.sharpness);
  return x + scaled(linear(active, w / m.down, x.dim(-1)), w, m.scale);
}

}  // namespace

Value encoder_layer(Value x, const Weights& w, const EncoderLayer& layer) {
  return feed_forward(attend(x, w, layer.attention, layer.epsilon), w, layer.mlp, layer.epsilon);
}

}  // namespace tachy::nn
