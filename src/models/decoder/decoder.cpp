#include "models/decoder/decoder.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>

#include "nn/layers.h"
#include "nn/transformer/cache.h"
#include "nn/transformer/decoder.h"
#include "nn/transformer/experts.h"

namespace tachy::decoder {
namespace {

using nn::Weights;

float root(int64_t size) { return std::sqrt(static_cast<float>(size)); }

nn::CacheShape cache_shape(size_t index, const Config& config, const CacheOptions& options) {
  const Layer& layer = config.layers[index];
  const auto grows = [](const Layer& each) { return !each.window && !each.cache_of; };
  const bool is_quantised = grows(layer) && std::ranges::any_of(std::span(config.layers).subspan(index + 1), grows);
  return {options.capacity(layer), std::min(layer.window.value_or(options.context), options.context), layer.head_dim,
          is_quantised ? options.key_bits : 0, is_quantised ? options.value_bits : 0};
}

class Decoder {
 public:
  // A layer that uses another's keys and values has no `fresh` ones.
  using Attend = std::function<Value(size_t layer, Value queries, const std::optional<KeyValues>& fresh, float scale)>;

  Decoder(Value ids, Value positions, Weights w, const Config& config, Attend attend)
      : graph_(ids.graph()),
        ids_(ids),
        positions_(positions),
        w_(std::move(w)),
        c_(config),
        attend_(std::move(attend)) {}

  Value logits() {
    Value x = embed(table());
    for (size_t i = 0; i < c_.layers.size(); ++i) x = layer(x, i);
    const Graph::Scope scope(graph_, "head");
    x = norm(x, w_ / "norm");
    x = c_.tied_head ? matmul(x, table()) : nn::project(x, w_ / "lm_head", c_.vocabulary);
    return c_.softcap ? tanh(x * (1 / *c_.softcap)) * *c_.softcap : x;
  }

 private:
  [[nodiscard]] bool is_gemma() const { return c_.family == Family::gemma4; }
  [[nodiscard]] Value norm(Value x, const Weights& w) const { return nn::rms_norm(x, w, c_.epsilon); }

  [[nodiscard]] Value table() const { return (w_ / "embed_tokens").weight({c_.vocabulary, c_.width}); }

  [[nodiscard]] Value look_up(Value table) const {
    return gather(table, ids_.node().length ? ids_ : reshape(ids_, {1, ids_.dim(1)}));
  }

  Value embed(Value table) {
    const Graph::Scope scope(graph_, "embedding");
    for (const Layer& layer : c_.layers) rotaries_.emplace_back(positions_, layer.frequencies);
    const Value x = is_gemma() ? look_up(table) * root(c_.width) : look_up(table);
    const int64_t each = c_.per_layer_width;
    if (each == 0) return x;

    const int64_t all = each * std::ssize(c_.layers);
    const Value own = look_up((w_ / "embed_tokens_per_layer").weight({c_.vocabulary, all})) * root(each);
    const Value shared = nn::project(x, w_ / "per_layer_model_projection", all) * (1 / root(c_.width));
    const Value normal = nn::rms_norm(shared, w_ / "per_layer_projection_norm", c_.epsilon, each);
    per_layer_ = (normal + own) * (1 / std::numbers::sqrt2_v<float>);
    return x;
  }

  Value layer(Value x, size_t index) {
    const Weights w = w_ / "layers" / static_cast<int64_t>(index);
    const Layer& sizes = c_.layers[index];
    nn::DecoderLayer layer{c_.heads, sizes.cache_of ? 0 : sizes.kv_heads, sizes.hidden, c_.activation, c_.epsilon};
    if (c_.family != Family::llama) {
      layer.names.query_norm = "self_attn.q_norm";
      layer.names.key_norm = "self_attn.k_norm";
    }
    if (sizes.values_from_keys) layer.names.values = layer.names.keys;
    const auto attend = [&](Value queries, std::optional<KeyValues> own, Value) {
      if (own && is_gemma()) own->values = nn::rms(own->values, c_.epsilon, sizes.head_dim);
      return attend_(index, queries, own, is_gemma() ? 1 : 1 / root(sizes.head_dim));
    };
    if (!is_gemma()) return nn::decoder_layer(x, w, layer, rotaries_[index], attend);

    layer.names.out_norm = "post_attention_layernorm";
    x = add_gemma_mlp(nn::add_attention(x, w, layer, rotaries_[index], attend), w, index);
    if (c_.per_layer_width > 0) x = add_own_embedding(x, w, static_cast<int64_t>(index));
    return x * w.parameter("layer_scalar", {1});
  }

  Value add_gemma_mlp(Value x, const Weights& w, size_t index) {
    const Graph::Scope scope(graph_, "mlp");
    // The router comes first, so that the experts' weights can be on their way during the dense MLP.
    const std::optional routing = c_.mixture ? std::optional(route(x, w / "router", *c_.mixture, index)) : std::nullopt;
    const Value h = norm(x, w / "pre_feedforward_layernorm");
    Value branch = nn::gated_mlp(h, w / "mlp", c_.layers[index].hidden, c_.activation);
    if (routing) {
      const Value routed = norm(mixture(x, w, *c_.mixture, *routing), w / "post_feedforward_layernorm_2");
      branch = norm(branch, w / "post_feedforward_layernorm_1") + routed;
    }
    return x + norm(branch, w / "post_feedforward_layernorm");
  }

  nn::Routing route(Value x, const Weights& router, const Mixture& sizes, size_t index) {
    const Graph::Scope scope(graph_, "experts");
    const Value scaled = nn::rms(x, c_.epsilon) * router.parameter("scale", {c_.width}) * (1 / root(c_.width));
    const nn::Routing routing(nn::project(scaled, router / "proj", sizes.experts), sizes.chosen);
    graph_.tap(fmt::format("experts.{}", index), routing.choices);
    return routing;
  }

  Value mixture(Value x, const Weights& w, const Mixture& sizes, const nn::Routing& routing) {
    const Graph::Scope scope(graph_, "experts");
    const nn::Experts experts{(w / "experts").parameter("gate_up_proj", {sizes.experts, 2 * sizes.hidden, c_.width}),
                              (w / "experts").parameter("down_proj", {sizes.experts, c_.width, sizes.hidden}),
                              (w / "router").parameter("per_expert_scale", {sizes.experts}), c_.activation};
    return nn::mix_experts(norm(x, w / "pre_feedforward_layernorm_2"), routing, experts);
  }

  Value add_own_embedding(Value x, const Weights& w, int64_t index) {
    const Graph::Scope scope(graph_, "embedding");
    const int64_t each = c_.per_layer_width;
    const Value gate = apply(c_.activation, {nn::project(x, w / "per_layer_input_gate", each)});
    const Value own = gate * slice(per_layer_, -1, index * each, (index + 1) * each);
    return x + norm(nn::project(own, w / "per_layer_projection", c_.width), w / "post_per_layer_input_norm");
  }

  Graph& graph_;
  Value ids_;
  Value positions_;
  Weights w_;
  const Config& c_;
  Attend attend_;
  std::vector<nn::Rotary> rotaries_;
  Value per_layer_;
};

}  // namespace

Value logits(const Tokens& tokens, nn::WeightSource& source, const Config& config, const CacheOptions& caches) {
  std::map<size_t, nn::KeyValueCache> filled;
  const auto attend = [&](size_t layer, Value queries, const std::optional<KeyValues>& fresh, float scale) {
    if (fresh) {
      filled.try_emplace(layer, fmt::format("layer {}", layer), cache_shape(layer, config, caches), *fresh,
                         tokens.first);
    }
    return filled.at(config.layers[layer].cache_of.value_or(layer)).attend(queries, scale);
  };
  return Decoder(tokens.ids, tokens.positions, {tokens.ids.graph(), source}, config, attend).logits();
}

}  // namespace tachy::decoder
