#include "models/decoder/config.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "engine/settings.h"
#include "nn/transformer/rotary.h"

namespace tachy::decoder {
namespace {

using io::Json;

constexpr int64_t kMostLayers = 512;
constexpr int64_t kLongest = 1 << 24;  // Positions pass through float32, and so do tokens.
constexpr auto kSliding = "sliding_attention";
constexpr auto kFull = "full_attention";

std::map<std::string, Family> model_types() {
  return {{"gemma4", Family::gemma4},         {"gemma4_text", Family::gemma4},
          {"gemma4_unified", Family::gemma4}, {"gemma4_unified_text", Family::gemma4},
          {"qwen3", Family::qwen3},           {"llama", Family::llama}};
}

// Unlike a size, it may be 0.
int64_t count_or(const Json& json, const std::string& key, int64_t usual, int64_t highest = kWidest) {
  return json.find(key) ? json[key].integer(0, highest) : usual;
}

float positive(const Json& json) {
  const auto number = static_cast<float>(json.number());
  if (!std::isnormal(number) || number < 0) throw json.unexpected("a positive number");
  return number;
}

template <class Choice>
Choice one_of(const Json& json, const std::map<std::string, Choice>& choices) {
  const auto found = choices.find(json.string());
  if (found != choices.end()) return found->second;
  std::string names;
  for (const auto& [name, choice] : choices) names += (names.empty() ? "one of " : ", ") + name;
  throw json.unexpected(names);
}

// Llama 3 divides the low frequencies by a factor, keeps the high ones, and blends those between.
float stretch(float frequency, const Json& rope) {
  const float low = positive(rope["low_freq_factor"]);
  const float high = positive(rope["high_freq_factor"]);
  if (high <= low) throw rope["high_freq_factor"].unexpected("more than low_freq_factor");
  const float periods =
      positive(rope["original_max_position_embeddings"]) * frequency / (2 * std::numbers::pi_v<float>);
  return std::lerp(frequency / positive(rope["factor"]), frequency,
                   std::clamp((periods - low) / (high - low), 0.0F, 1.0F));
}

// Older files keep the base beside `rope_scaling`, and newer ones within `rope_parameters`.
std::vector<float> read_frequencies(const Json& json, const std::string& layer_type, int64_t head_dim) {
  enum class Kind : uint8_t { plain, linear, proportional, llama3 };
  Json rope = json.find("rope_scaling").value_or(json.find("rope_parameters").value_or(json));
  if (rope.find(kFull) || rope.find(kSliding)) rope = rope[layer_type];
  const std::optional<Json> name = rope.find("rope_type") ? rope.find("rope_type") : rope.find("type");
  const Kind kind = !name ? Kind::plain
                          : one_of<Kind>(*name, {{"default", Kind::plain},
                                                 {"linear", Kind::linear},
                                                 {"proportional", Kind::proportional},
                                                 {"llama3", Kind::llama3}});
  const float theta = number_or(rope, "rope_theta", number_or(json, "rope_theta", 10'000));
  const float share = number_or(rope, "partial_rotary_factor", number_or(json, "partial_rotary_factor", 1));
  if (share > 1 || (share < 1 && kind != Kind::proportional)) {
    throw rope.unexpected("a partial_rotary_factor of 1, or less with proportional RoPE");
  }
  const std::vector<float> plain = nn::rotary_frequencies(head_dim, theta);
  std::vector<float> frequencies(plain.size());
  for (int64_t i = 0; i < static_cast<int64_t>(share * static_cast<float>(head_dim)) / 2; ++i) {
    const float frequency = plain[i];
    frequencies[i] = kind == Kind::plain    ? frequency
                     : kind == Kind::llama3 ? stretch(frequency, rope)
                                            : frequency / number_or(rope, "factor", 1);
  }
  return frequencies;
}

// Whether each layer has a window.
std::vector<bool> read_layer_types(const Json& json, Family family) {
  std::vector<bool> sliding(json["num_hidden_layers"].integer(1, kMostLayers));
  const std::optional<Json> types = family == Family::llama ? std::nullopt : json.find("layer_types");
  const std::vector<Json> listed = types ? types->items() : std::vector<Json>{};
  if (types && listed.size() != sliding.size()) throw types->unexpected("one for each of num_hidden_layers");
  const bool windowed =
      family == Family::qwen3 && flag_or(json, "use_sliding_window", false) && json.find("sliding_window");
  for (int64_t i = 0; i < std::ssize(sliding); ++i) {
    sliding[i] = types                      ? one_of<bool>(listed[i], {{kSliding, true}, {kFull, false}})
                 : family == Family::gemma4 ? (i + 1) % 6 != 0
                                            : windowed && i >= count_or(json, "max_window_layers", 28);
  }
  if (family == Family::gemma4) sliding.back() = false;
  return sliding;
}

// Gemma's full layers have heads of their own. Older files say so once, and newer ones layer by layer.
void read_own_heads(const Json& json, int64_t index, Layer& layer) {
  if (const std::optional<Json> by_layer = json.find("per_layer_config")) {
    for (const auto& [key, own] : by_layer->members()) {
      if (key != fmt::format("{:0{}}", index, key.size())) continue;
      own.allow_only({"head_dim", "num_key_value_heads"});
      layer.head_dim = size_or(own, "head_dim", layer.head_dim);
      layer.kv_heads = size_or(own, "num_key_value_heads", layer.kv_heads);
    }
  } else if (!layer.window) {
    layer.head_dim = size_or(json, "global_head_dim", 512);
    if (layer.values_from_keys) layer.kv_heads = size_or(json, "num_global_key_value_heads", layer.kv_heads);
  }
}

void share_caches(const Json& json, std::vector<Layer>& layers) {
  const auto owners = layers.end() - count_or(json, "num_kv_shared_layers", 0, std::ssize(layers));
  for (Layer& layer : std::span(owners, layers.end())) {
    for (auto owner = layers.begin(); owner != owners; ++owner) {
      if (owner->window == layer.window) layer.cache_of = owner - layers.begin();
    }
    if (!layer.cache_of || layers[*layer.cache_of].head_dim != layer.head_dim) {
      throw json["num_kv_shared_layers"].unexpected("few enough that each has an earlier layer of its kind");
    }
    if (flag_or(json, "use_double_wide_mlp", false)) layer.hidden *= 2;
  }
}

void read_layers(const Json& json, Config& config) {
  constexpr int64_t kWidestHead = 512;
  const bool is_gemma = config.family == Family::gemma4;
  const int64_t usual_head = is_gemma ? 256 : config.family == Family::qwen3 ? 128 : config.width / config.heads;
  for (const bool sliding : read_layer_types(json, config.family)) {
    Layer layer{.kv_heads = size_or(json, "num_key_value_heads", is_gemma ? 4 : config.heads),
                .head_dim = size_or(json, "head_dim", usual_head),
                .values_from_keys = is_gemma && !sliding && flag_or(json, "attention_k_eq_v", false),
                .hidden = json["intermediate_size"].integer(1, kWidest)};
    if (sliding) layer.window = json["sliding_window"].integer(1, kLongest);
    if (is_gemma) read_own_heads(json, std::ssize(config.layers), layer);
    if (config.heads % layer.kv_heads != 0) {
      throw json["num_attention_heads"].unexpected(fmt::format("a multiple of the {} key heads", layer.kv_heads));
    }
    if (layer.head_dim < 2 || layer.head_dim > kWidestHead || layer.head_dim % 2 != 0) {
      throw json["num_attention_heads"].unexpected(
          fmt::format("heads of an even width up to {}, not {}", kWidestHead, layer.head_dim));
    }
    layer.frequencies = read_frequencies(json, sliding ? kSliding : kFull, layer.head_dim);
    config.layers.push_back(std::move(layer));
  }
  if (is_gemma) share_caches(json, config.layers);
}

void read_gemma_options(const Json& json, bool is_unified, Config& config) {
  if (const std::optional<Json> mode = json.find("use_bidirectional_attention"); mode && mode->string() != "vision") {
    throw mode->unexpected("null or vision; a model that sees ahead cannot continue a text");
  }
  if (!json.find("rope_parameters")) throw json.unexpected("rope_parameters for each type of layer");
  if (const std::optional<Json> cap = json.find("final_logit_softcapping")) config.softcap = positive(*cap);
  // The unified models, such as the 12B, have neither of these, whatever their files say.
  if (is_unified) return;
  config.per_layer_width = count_or(json, "hidden_size_per_layer_input", 256);
  if (!flag_or(json, "enable_moe_block", false)) return;
  const int64_t experts = json["num_experts"].integer(1, 512);
  config.mixture = {experts, json["top_k_experts"].integer(1, std::min<int64_t>(experts, 16)),
                    json["moe_intermediate_size"].integer(1, kWidest)};
}

}  // namespace

bool is_model_type(const std::string& name) { return model_types().contains(name); }

Config read_config(const Json& whole) {
  const auto family = one_of<Family>(whole["model_type"], model_types());
  const bool is_gemma = family == Family::gemma4;
  const Json json = whole.find("text_config").value_or(whole);
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (flag_or(json, key, false)) throw json[key].unexpected("false; biases are not supported");
  }
  Config config{.family = family,
                .vocabulary = json["vocab_size"].integer(1, kLongest),
                .context = json["max_position_embeddings"].integer(2, kLongest),
                .width = json["hidden_size"].integer(1, kWidest),
                .heads = json["num_attention_heads"].integer(1, 1024),
                .epsilon = number_or(json, "rms_norm_eps", 1e-6F),
                .activation = is_gemma ? Fn::gelu_tanh : Fn::silu,
                .tied_head = flag_or(whole, "tie_word_embeddings", is_gemma)};
  if (const std::optional<Json> name = json.find(is_gemma ? "hidden_activation" : "hidden_act")) {
    config.activation =
        one_of<Fn>(*name, {{"silu", Fn::silu}, {"gelu", Fn::gelu_erf}, {"gelu_pytorch_tanh", Fn::gelu_tanh}});
  }
  if (is_gemma) read_gemma_options(json, whole["model_type"].string().starts_with("gemma4_unified"), config);
  read_layers(json, config);
  return config;
}

}  // namespace tachy::decoder
