#include "nn/transformer/qwen3.h"

#include <cmath>

#include "nn/layers.h"
#include "nn/transformer/attention.h"
#include "nn/transformer/cache.h"

namespace tachy::nn {

DecoderLayer Qwen3Config::layer() const {
  return {.heads = heads,
          .kv_heads = kv_heads,
          .hidden = hidden,
          .activation = Fn::silu,
          .epsilon = epsilon,
          .names = {.query_norm = "self_attn.q_norm", .key_norm = "self_attn.k_norm"}};
}

Value qwen3_embeddings(const Weights& w, const Qwen3Config& config) {
  return (w / "embed_tokens").weight({config.vocabulary, config.width});
}

Value qwen3_encode(Value tokens, const Weights& w, const Qwen3Config& config) {
  Graph& graph = tokens.graph();
  const Graph::Scope scope(graph, "qwen");
  const int64_t rows = tokens.dim(1);
  const Rotary rotary(graph, rows, config.head_dim, config.theta);
  const Scores causal{.scale = static_cast<float>(1 / std::sqrt(config.head_dim)),
                      .bias = band(graph, rows, rows, rows, 0)};
  const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
    return attention(queries, *own, config.head_dim, causal);
  };
  Value x = gather(qwen3_embeddings(w, config), tokens);
  for (int64_t i = 0; i < config.layers; ++i) x = decoder_layer(x, w / "layers" / i, config.layer(), rotary, attend);
  return rms_norm(x, w / "norm", config.epsilon);
}

Value qwen3_continue(Value x, const Continuation& at, const Weights& w, const Qwen3Config& config) {
  const Graph::Scope scope(x.graph(), "qwen");
  const Rotary rotary(at.positions, rotary_frequencies(config.head_dim, config.theta));
  for (int64_t i = 0; i < config.layers; ++i) {
    const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
      const KeyValueCache cache("qwen " + std::to_string(i), {at.capacity, at.capacity, config.head_dim}, *own,
                                at.first);
      return cache.attend(queries, static_cast<float>(1 / std::sqrt(config.head_dim)));
    };
    x = decoder_layer(x, w / "layers" / i, config.layer(), rotary, attend);
  }
  return rms_norm(x, w / "norm", config.epsilon);
}

}  // namespace tachy::nn
