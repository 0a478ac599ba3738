#include "models/flux/clip.h"

#include "engine/settings.h"

namespace tachy::flux {

nn::ClipConfig read_clip_config(const io::Json& json) {
  constexpr int64_t kOldEndToken = 2;
  name_among(json["model_type"], {"clip_text_model"});
  const std::string activation = name_among(json["hidden_act"], {"quick_gelu", "gelu"});
  nn::ClipConfig config{.vocabulary = json["vocab_size"].integer(1, 1 << 24),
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

}  // namespace tachy::flux
