#include "models/ace_step/network.h"

#include <cmath>

#include "nn/flow.h"
#include "nn/layers.h"
#include "nn/transformer/local_attention.h"

namespace tachy::ace_step {
namespace {

using nn::Weights;

constexpr double kTimbreSeconds = 30;

nn::DecoderLayer layer_of(const Layers& c, const std::string& norm) {
  return {.heads = c.heads,
          .kv_heads = c.kv_heads,
          .hidden = c.hidden,
          .activation = Fn::silu,
          .epsilon = c.epsilon,
          .names = {norm, "self_attn.to_q", "self_attn.to_k", "self_attn.to_v", "self_attn.to_out.0",
                    "self_attn.norm_q", "self_attn.norm_k"}};
}

// A layer that slides its window uses `within_window`.
nn::Attend self_attention(const Layers& c, bool is_sliding, decltype(&nn::local_attention) within_window) {
  return [&c, is_sliding, within_window](Value queries, const std::optional<KeyValues>& own, Value /*h*/) {
    return is_sliding ? within_window(queries, *own, c.head_dim, c.reach) : attention(queries, {*own}, c.head_dim);
  };
}

// The lyric encoder, or the timbre encoder.
Value encode(Value x, const Weights& w, const Windows& layers, const Layers& c) {
  const nn::Rotary rotary(x.graph(), x.dim(1), c.head_dim, c.theta);
  x = nn::linear(x, w / "embed_tokens", c.width);
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    x = nn::decoder_layer(x, w / "layers" / i, layer_of(c, "input_layernorm"), rotary,
                          self_attention(c, layers[i], nn::banded_attention));
  }
  return nn::rms_norm(x, w / "norm", c.epsilon);
}

// Encoded silence stands in for the sound whose timbre to copy, and for the one to edit.
Value silence(int64_t rows, const Weights& pipeline, const Config& config) {
  const Value all =
      (pipeline / "condition_encoder").parameter("silence_latent", {1, kSilentLatents, config.latent_width});
  return cast(slice(all, 1, 0, std::min(rows, kSilentLatents)), DType::f32);
}

struct Time {
  Value embedding;
  Value projection;  // Six rows' worth: a shift, a scale and a gate for the self-attention, and then for the MLP.
};

Time embed_time(Value waves, const Weights& w, int64_t width) {
  const Value embedding = nn::linear(silu(nn::linear(waves, w / "linear_1", width)), w / "linear_2", width);
  return {embedding, nn::linear(silu(embedding), w / "time_proj", 6 * width)};
}

Value modulate(Value h, Value shift, Value scale) { return h + h * scale + shift; }

Value block(Value x, Value modulation, const KeyValues& conditions, const nn::Rotary& rotary, bool is_sliding,
            const Weights& w, const Layers& c) {
  const auto part = [&](int64_t i) { return slice(modulation, -1, i * c.width, (i + 1) * c.width); };
  nn::DecoderLayer layer = layer_of(c, "self_attn_norm");
  layer.norm = [&](Value in, const Weights& norm) {
    return nn::Normed{modulate(nn::rms_norm(in, norm, c.epsilon), part(0), part(1)), part(2)};
  };
  x = nn::add_attention(x, w, layer, rotary, self_attention(c, is_sliding, nn::local_attention));
  {
    const Graph::Scope scope(x.graph(), "cross");
    const Value h = nn::rms_norm(x, w / "cross_attn_norm", c.epsilon);
    const Value queries = nn::rms_norm(nn::project(h, w / "cross_attn.to_q", c.heads * c.head_dim),
                                       w / "cross_attn.norm_q", c.epsilon, c.head_dim);
    x = x + nn::project(attention(queries, {conditions}, c.head_dim), w / "cross_attn.to_out.0", c.width);
  }
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = modulate(nn::rms_norm(x, w / "mlp_norm", c.epsilon), part(3), part(4));
  return x + nn::gated_mlp(h, w / "mlp", c.hidden, Fn::silu) * part(5);
}

}  // namespace

Value encode_conditions(Value text, Value lyrics, const Weights& pipeline, const Config& config) {
  const Weights w = pipeline / "condition_encoder";
  const Value style = nn::qwen3_encode(text, pipeline / "text_encoder", config.text);
  const Graph::Scope scope(text.graph(), "encoder");
  const Value words = gather(nn::qwen3_embeddings(pipeline / "text_encoder", config.text), lyrics);
  const Value quiet = silence(std::lround(std::ceil(kTimbreSeconds * config.latents_per_second())), pipeline, config);
  return concat({slice(encode(quiet, w / "timbre_encoder", config.timbre_layers, config.encoder), 1, 0, 1),
                 nn::project(style, w / "text_projector", config.encoder.width),
                 encode(words, w / "lyric_encoder", config.lyric_layers, config.encoder)},
                1);
}

std::vector<KeyValues> project_conditions(Value rows, const Weights& pipeline, const Config& config) {
  const Layers& c = config.transformer;
  rows = nn::linear(rows, pipeline / "transformer.condition_embedder", c.width);
  std::vector<KeyValues> conditions;
  for (int64_t i = 0; i < std::ssize(config.transformer_layers); ++i) {
    const Weights w = pipeline / "transformer.layers" / i / "cross_attn";
    const Value keys = nn::project(rows, w / "to_k", c.kv_heads * c.head_dim);
    conditions.push_back(
        {nn::rms_norm(keys, w / "norm_k", c.epsilon, c.head_dim), nn::project(rows, w / "to_v", keys.dim(-1))});
  }
  return conditions;
}

Value velocity(Value latents, Value time, const std::vector<KeyValues>& conditions, const Weights& pipeline,
               const Config& config) {
  Graph& graph = latents.graph();
  const Weights w = pipeline / "transformer";
  const Layers& c = config.transformer;
  const int64_t layers = std::ssize(conditions);
  const int64_t rows = latents.dim(1);

  // The second time is the length of an interval, which is zero when sampling.
  const Time now = embed_time(time, w / "time_embed", c.width);
  const Value zero = reshape(nn::constant(graph, nn::timestep_embedding(0)), time.shape());
  const Time interval = embed_time(zero, w / "time_embed_r", c.width);
  std::vector<Value> tables;
  for (int64_t i = 0; i < layers; ++i) {
    const Value table = (w / "layers" / i).parameter("scale_shift_table", {1, 6, c.width});
    tables.push_back(reshape(table, interval.projection.shape()) + interval.projection);
  }
  const Value modulations = concat(tables, 1) + now.projection;

  // The ones say that every latent is to be made, and none kept.
  const Value source = silence(rows, pipeline, config);
  Value x = pad(concat({source, source * 0 + 1, latents}, -1), 1, 0, round_up(rows, config.patch) - rows);
  x = nn::convolution(x, w / "proj_in_conv", c.width, {config.patch}, {.stride = {config.patch}});
  const nn::Rotary rotary(graph, x.dim(1), c.head_dim, c.theta);
  for (int64_t i = 0; i < layers; ++i) {
    x = block(x, slice(modulations, 1, i, i + 1), conditions[i], rotary, config.transformer_layers[i], w / "layers" / i,
              c);
  }

  const Value last = w.parameter("scale_shift_table", {1, 2, c.width}) + interval.embedding + now.embedding;
  x = modulate(nn::rms_norm(x, w / "norm_out", c.epsilon), slice(last, 1, 0, 1), slice(last, 1, 1, 2));
  const Value filter = (w / "proj_out_conv").weight({c.width, config.latent_width, config.patch});
  x = nn::transposed_convolution(x, filter, {config.patch}, {0}, {0});
  return slice(x, 1, 0, rows) + (w / "proj_out_conv").bias(config.latent_width);
}

}  // namespace tachy::ace_step
