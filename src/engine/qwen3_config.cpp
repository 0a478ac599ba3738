#include "engine/qwen3_config.h"

#include "engine/settings.h"
#include "nn/axes.h"

namespace tachy {

// Older files keep the base beside `rope_scaling`, and newer ones within `rope_parameters`.
float plain_rope_theta(const io::Json& json, std::string_view model) {
  const io::Json rope = json.find("rope_scaling").value_or(json.find("rope_parameters").value_or(json));
  require(rope, model, {{"rope_type", R"("default")"}, {"type", R"("default")"}});
  for (const io::Json& place : {rope, json}) {
    if (number_or(place, "partial_rotary_factor", 1) != 1) throw place["partial_rotary_factor"].unexpected("1");
  }
  return number_or(rope, "rope_theta", number_or(json, "rope_theta", 10'000));
}

nn::Qwen3Config read_qwen3_config(const io::Json& json) {
  require(json, "Qwen3",
          {{"model_type", R"("qwen3")", false},
           {"hidden_act", R"("silu")"},
           {"attention_bias", "false"},
           {"use_sliding_window", "false"}});
  if (const std::optional<io::Json> types = json.find("layer_types")) {
    for (const io::Json& type : types->items()) name_among(type, {"full_attention"});
  }
  const int64_t heads = size_or(json, "num_attention_heads", 32, 1024);
  const nn::Qwen3Config config{.vocabulary = size_or(json, "vocab_size", 151'936, nn::kWholeFloats),
                               .layers = size_or(json, "num_hidden_layers", 32, 512),
                               .width = size_or(json, "hidden_size", 4096),
                               .heads = heads,
                               .kv_heads = size_or(json, "num_key_value_heads", heads),
                               .head_dim = size_or(json, "head_dim", 128, 512),
                               .hidden = size_or(json, "intermediate_size", 22'016),
                               .epsilon = number_or(json, "rms_norm_eps", 1e-6F),
                               .theta = plain_rope_theta(json, "Qwen3")};
  if (heads % config.kv_heads != 0) throw json["num_key_value_heads"].unexpected("a divisor of num_attention_heads");
  if (config.head_dim % 2 != 0) throw json["head_dim"].unexpected("an even number");
  return config;
}

}  // namespace tachy
