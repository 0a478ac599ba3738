#include "nn/siglip.h"

#include "nn/encoder.h"
#include "nn/layers.h"

namespace tachy::nn {

Value siglip(Value images, const Weights& w, int64_t width, int64_t hidden, int64_t depth) {
  const EncoderLayer layer{.epsilon = 1e-6F,
                           .attention = {.head_dim = kSiglipHeadDim},
                           .mlp = {.hidden = hidden, .activation = Fn::gelu_tanh}};
  Value x = embed_patches(images, w / "embeddings.patch_embedding", kSiglipPatch, width);
  x = x + (w / "embeddings.position_embedding").weight({x.dim(1), width});
  for (int64_t i = 0; i < depth; ++i) {
    x = encode(x, w / "encoder.layers" / i, layer);
    x.graph().tap("vision." + std::to_string(i), x);
  }
  return layer_norm(x, w / "post_layernorm", layer.epsilon);
}

}  // namespace tachy::nn
