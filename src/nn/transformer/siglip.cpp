#include "nn/transformer/siglip.h"

#include "core/error.h"
#include "nn/layers.h"
#include "nn/transformer/encoder.h"

namespace tachy::nn {

Value siglip(Value images, const Weights& w, const SiglipConfig& c) {
  if (c.heads < 1 || c.width % c.heads != 0)
    throw Error("SigLIP's width of {} is not {} whole heads", c.width, c.heads);
  const EncoderLayer layer{.epsilon = c.epsilon,
                           .attention = {.head_dim = c.width / c.heads},
                           .mlp = {.hidden = c.hidden, .activation = c.activation}};
  Value x = embed_patches(images, w / "embeddings.patch_embedding", c.patch, c.width);
  x = x + (w / "embeddings.position_embedding").weight({x.dim(1), c.width});
  for (int64_t i = 0; i < c.depth; ++i) {
    x = encoder_layer(x, w / "encoder.layers" / i, layer);
    x.graph().tap("vision." + std::to_string(i), x);
  }
  return layer_norm(x, w / "post_layernorm", c.epsilon);
}

}  // namespace tachy::nn
