#include "models/stable_audio/t5gemma.h"

#include <algorithm>
#include <cmath>

#include "engine/settings.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"

namespace tachy::stable_audio {

TextConfig read_text_config(const io::Json& file, int64_t rows) {
  name_among(file["model_type"], {"t5gemma"});
  const io::Json json = file["encoder"];
  require(json, "T5Gemma", {{"hidden_activation", R"("gelu_pytorch_tanh")"}, {"attention_bias", "false"}});
  json.refuse_if_set({"rope_scaling"});
  const io::Json rope = json.find("rope_parameters").value_or(json);
  require(rope, "T5Gemma", {{"rope_type", R"("default")"}});
  if (const auto window = json.find("sliding_window")) std::ignore = window->integer(rows, INT32_MAX);
  // Null turns the cap off, and a missing key leaves it on.
  const auto has_no_cap = [](const auto& member) {
    return member.first == "attn_logit_softcapping" && member.second.is_null();
  };
  const TextConfig c{
      .rows = rows,
      .vocabulary = size_or(json, "vocab_size", 256000, 1 << 24),
      .layers = size_or(json, "num_hidden_layers", 26, 512),
      .width = size_or(json, "hidden_size", 2304),
      .heads = size_or(json, "num_attention_heads", 8, 1024),
      .kv_heads = size_or(json, "num_key_value_heads", 4, 1024),
      .head_dim = size_or(json, "head_dim", 256, 512),
      .hidden = size_or(json, "intermediate_size", 9216),
      .epsilon = number_or(json, "rms_norm_eps", 1e-6F),
      .theta = number_or(rope, "rope_theta", 10000),
      .scale = 1 / std::sqrt(number_or(json, "query_pre_attn_scalar", 256)),
      .softcap = std::ranges::any_of(json.members(), has_no_cap) ? 0 : number_or(json, "attn_logit_softcapping", 50)};
  if (c.head_dim % 2 != 0) throw json["head_dim"].unexpected("an even number");
  return c;
}

Value encode_text(Value tokens, Value is_text, const nn::Weights& w, const TextConfig& c) {
  const Graph::Scope scope(tokens.graph(), "text");
  const auto norm = [&](Value x, const nn::Weights& own) {
    const Value factors = own.weight({c.width}) + 1;
    return nn::rms(x, c.epsilon) * factors;
  };
  // It is finite, as an empty prompt may have no token to see.
  const Value bias = logical_not(reshape(is_text, {tokens.dim(0), 1, 1, c.rows})) * -1e9F;
  const nn::Rotary rotary(tokens.graph(), c.rows, c.head_dim, c.theta);
  Value x = gather((w / "embed_tokens").weight({c.vocabulary, c.width}), tokens);
  x = x * std::sqrt(static_cast<float>(c.width));
  for (int64_t i = 0; i < c.layers; ++i) {
    const nn::Weights layer = w / "layers" / i;
    Value h = norm(x, layer / "pre_self_attn_layernorm");
    const Value queries = rotary.project(h, layer / "self_attn.q_proj", c.heads);
    const KeyValues own{rotary.project(h, layer / "self_attn.k_proj", c.kv_heads),
                        nn::project(h, layer / "self_attn.v_proj", c.kv_heads * c.head_dim)};
    h = attention(queries, own, c.head_dim, {c.scale, c.softcap, bias});
    x = x + norm(nn::project(h, layer / "self_attn.o_proj", c.width), layer / "post_self_attn_layernorm");
    h = nn::gated_mlp(norm(x, layer / "pre_feedforward_layernorm"), layer / "mlp", c.hidden, Fn::gelu_tanh);
    x = x + norm(h, layer / "post_feedforward_layernorm");
  }
  return norm(x, w / "norm");
}

}  // namespace tachy::stable_audio
