#include "nn/siglip.h"

#include "nn/layers.h"

namespace tachy::nn {
namespace {

constexpr float kEpsilon = 1e-6F;

Value attend(Value x, const Weights& w) {
  const Graph::Scope scope(x.graph(), "attention");
  const int64_t width = x.dim(-1);
  const Value h = layer_norm(x, w / "layer_norm1", kEpsilon);
  const Value q = linear(h, w / "self_attn.q_proj", width);
  const Value k = linear(h, w / "self_attn.k_proj", width);
  const Value v = linear(h, w / "self_attn.v_proj", width);
  return x + linear(attention(q, {{k, v}}, kSiglipHeadDim), w / "self_attn.out_proj", width);
}

Value feed_forward(Value x, const Weights& w, int64_t hidden) {
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = layer_norm(x, w / "layer_norm2", kEpsilon);
  return x + linear(gelu_tanh(linear(h, w / "mlp.fc1", hidden)), w / "mlp.fc2", x.dim(-1));
}

}  // namespace

Value siglip(Value images, const Weights& w, int64_t width, int64_t hidden, int64_t depth) {
  Value x = embed_patches(images, w / "embeddings.patch_embedding", kSiglipPatch, width);
  x = x + (w / "embeddings.position_embedding").weight({x.dim(1), width});
  for (int64_t i = 0; i < depth; ++i) {
    const Weights layer = w / "encoder.layers" / i;
    x = feed_forward(attend(x, layer), layer, hidden);
    x.graph().tap("vision." + std::to_string(i), x);
  }
  return layer_norm(x, w / "post_layernorm", kEpsilon);
}

}  // namespace tachy::nn
