#include "models/flux/clip.h"

#include "engine/settings.h"
#include "nn/layers.h"
#include "nn/transformer/attention.h"
#include "nn/transformer/encoder.h"

namespace tachy::flux {

ClipConfig read_clip_config(const io::Json& json) {
  constexpr int64_t kOldEndToken = 2;
  name_among(json["model_type"], {"clip_text_model"});
  const std::string activation = name_among(json["hidden_act"], {"quick_gelu", "gelu"});
  ClipConfig config{.vocabulary = json["vocab_size"].integer(1, 1 << 24),
                    .rows = json["max_position_embeddings"].integer(2, 1024),
                    .layers = json["num_hidden_layers"].integer(1, 512),
                    .width = json["hidden_size"].integer(1, kWidest),
                    .heads = json["num_attention_heads"].integer(1, 1024),
                    .hidden = json["intermediate_size"].integer(1, 1 << 18),
                    .epsilon = static_cast<float>(json["layer_norm_eps"].number(1e-30, 1)),
                    .quick_gelu = activation == "quick_gelu"};
  if (config.width % config.heads != 0) throw json["num_attention_heads"].unexpected("a divisor of hidden_size");
  if (const int64_t end = json["eos_token_id"].integer(0, INT32_MAX); end != kOldEndToken) config.end_token = end;
  return config;
}

Value pool_clip(Value tokens, Value row, const nn::Weights& w, const ClipConfig& config) {
  const Graph::Scope scope(tokens.graph(), "clip");
  const nn::EncoderLayer layer{
      .epsilon = config.epsilon,
      .attention = {.head_dim = config.width / config.heads,
                    .bias = nn::band(tokens.graph(), config.rows, config.rows, config.rows, 0)},
      .mlp = {.hidden = config.hidden,
              .activation = config.quick_gelu ? Fn::silu : Fn::gelu_erf,
              .sharpness = config.quick_gelu ? 1.702F : 1}};
  const Value embedded = gather((w / "embeddings.token_embedding").weight({config.vocabulary, config.width}), tokens);
  Value x = embedded + (w / "embeddings.position_embedding").weight({config.rows, config.width});
  for (int64_t i = 0; i < config.layers; ++i) x = nn::encoder_layer(x, w / "encoder.layers" / i, layer);
  return nn::layer_norm(gather(x, row), w / "final_layer_norm", config.epsilon);
}

}  // namespace tachy::flux
