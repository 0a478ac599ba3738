#include "models/flux/t5.h"

#include <algorithm>
#include <cmath>

#include "engine/settings.h"
#include "nn/layers.h"

namespace tachy::flux {
namespace {

using nn::Weights;

// Near keys have a bucket each, and the others share by the logarithm of their distance. It rounds as the reference
// does.
int32_t bucket_of(int64_t ahead, const T5Config& config) {
  const int64_t each_way = config.buckets / 2;
  const int64_t near = each_way / 2;
  int64_t bucket = std::abs(ahead);
  if (bucket >= near) {
    const auto whole = static_cast<float>(std::log(static_cast<double>(config.farthest) / static_cast<double>(near)));
    const float share = std::log(static_cast<float>(bucket) / static_cast<float>(near)) / whole;
    bucket = std::min(near + static_cast<int64_t>(share * static_cast<float>(each_way - near)), each_way - 1);
  }
  return static_cast<int32_t>(ahead > 0 ? each_way + bucket : bucket);
}

// [1, heads, rows, rows]
Value position_bias(Graph& graph, int64_t rows, const Weights& w, const T5Config& config) {
  std::vector<int32_t> buckets;
  for (int64_t query = 0; query < rows; ++query) {
    for (int64_t key = 0; key < rows; ++key) buckets.push_back(bucket_of(key - query, config));
  }
  const Value indices = graph.tensor(fmt::format("T5 buckets {} {} {}", rows, config.buckets, config.farthest),
                                     HostTensor::from(DType::i32, {1, rows, rows}, std::move(buckets)));
  return permute(gather(w.weight({config.buckets, config.heads}), indices), {0, 3, 1, 2});
}

Value attend(Value x, Value bias, const Weights& w, const T5Config& config) {
  const Graph::Scope scope(x.graph(), "attention");
  const Weights own = w / "SelfAttention";
  const Value h = nn::rms_norm(x, w / "layer_norm", config.epsilon);
  const auto heads = [&](const char* name) { return nn::project(h, own / name, config.heads * config.head_dim); };
  const Value queries = heads("q");
  const Value mixed = attention(queries, {heads("k"), heads("v")}, config.head_dim, {.scale = 1, .bias = bias});
  return x + nn::project(mixed, own / "o", config.width);
}

Value feed_forward(Value x, const Weights& w, const T5Config& config) {
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = nn::rms_norm(x, w / "layer_norm", config.epsilon);
  return x + nn::gated_mlp(h, w / "DenseReluDense", config.hidden, Fn::gelu_tanh, {"wi_0", "wi_1", "wo"});
}

}  // namespace

T5Config read_t5_config(const io::Json& json) {
  name_among(json["model_type"], {"t5"});
  name_among(json["feed_forward_proj"], {"gated-gelu"});
  if (const auto activation = json.find("dense_act_fn")) name_among(*activation, {"gelu_new"});
  T5Config config{.vocabulary = json["vocab_size"].integer(1, 1 << 24),
                  .layers = json["num_layers"].integer(1, 512),
                  .width = json["d_model"].integer(1, kWidest),
                  .heads = json["num_heads"].integer(1, 1024),
                  .head_dim = json["d_kv"].integer(1, 512),
                  .hidden = json["d_ff"].integer(1, 1 << 18),
                  .epsilon = static_cast<float>(json["layer_norm_epsilon"].number(1e-30, 1)),
                  .buckets = json["relative_attention_num_buckets"].integer(4, 256),
                  .farthest = 128};
  if (const auto farthest = json.find("relative_attention_max_distance")) {
    config.farthest = farthest->integer(config.buckets / 4 + 1, 1 << 24);
  }
  return config;
}

Value encode_t5(Value tokens, const Weights& w, const T5Config& config) {
  const Graph::Scope scope(tokens.graph(), "t5");
  const Weights blocks = w / "encoder.block";
  const Value bias =
      position_bias(tokens.graph(), tokens.dim(1), blocks / "0.layer.0.SelfAttention.relative_attention_bias", config);
  Value x = gather((w / "shared").weight({config.vocabulary, config.width}), tokens);
  for (int64_t i = 0; i < config.layers; ++i) {
    x = feed_forward(attend(x, bias, blocks / i / "layer.0", config), blocks / i / "layer.1", config);
  }
  return nn::rms_norm(x, w / "encoder.final_layer_norm", config.epsilon);
}

}  // namespace tachy::flux
