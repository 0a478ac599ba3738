#include "nn/transformer/clip.h"

#include "nn/layers.h"
#include "nn/transformer/attention.h"
#include "nn/transformer/encoder.h"

namespace tachy::nn {

Value clip_text(Value tokens, const Weights& w, const ClipConfig& config, std::optional<Value> row) {
  const Graph::Scope scope(tokens.graph(), "clip");
  const EncoderLayer layer{.epsilon = config.epsilon,
                           .attention = {.head_dim = config.width / config.heads,
                                         .bias = band(tokens.graph(), config.rows, config.rows, config.rows, 0)},
                           .mlp = {.hidden = config.hidden,
                                   .activation = config.quick_gelu ? Fn::silu : Fn::gelu_erf,
                                   .sharpness = config.quick_gelu ? 1.702F : 1}};
  const Value embedded = gather((w / "embeddings.token_embedding").weight({config.vocabulary, config.width}), tokens);
  Value x = embedded + (w / "embeddings.position_embedding").weight({config.rows, config.width});
  for (int64_t i = 0; i < config.layers; ++i) x = encoder_layer(x, w / "encoder.layers" / i, layer);
  return layer_norm(row ? gather(x, *row) : x, w / "final_layer_norm", config.epsilon);
}

}  // namespace tachy::nn
