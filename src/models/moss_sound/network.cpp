#include "models/moss_sound/network.h"

#include <cmath>

#include "nn/flow.h"
#include "nn/layers.h"

namespace tachy::moss_sound {
namespace {

// A block's modulation has a shift, a scale and a gate for its attention, and then for its MLP.
constexpr int64_t kModulations = 6;

Value normed_projection(Value x, const nn::Weights& w, const std::string& part, const Config& c) {
  return nn::rms_norm(nn::linear(x, w / ("to_" + part), c.width), w / ("norm_" + part), c.epsilon);
}

// A convolution of one tap, as a matrix.
Value pointwise(Value x, const nn::Weights& w, int64_t width) { return nn::convolution(x, w, width, {1}); }

// The cosines and sines for `turn_pairs`. As in the reference, the angles are doubles: a float's would be off by 1e-4.
Value rotary_turns(Graph& graph, int64_t rows, int64_t head_dim) {
  std::vector<float> turns;
  turns.reserve(rows * head_dim);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < head_dim; column += 2) {
      const double angle = row / std::pow(1e4, static_cast<double>(column) / head_dim);
      turns.insert(turns.end(), {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
    }
  }
  return graph.tensor("rotary turns", HostTensor::from(DType::f32, {rows, head_dim}, std::move(turns)));
}

// Padding is rows of zeros, which stay visible.
std::vector<KeyValues> read_text(Graph& graph, const nn::Weights& w, const Config& c, int64_t prompts) {
  const Graph::Scope scope(graph, "text");
  const Value zeros = graph.input("zeros", DType::i32, {prompts});
  const Value tokens = graph.input("tokens", DType::i32, {prompts, kTextRows});
  const Value is_token = graph.input("is_token", DType::f32, {prompts, kTextRows, 1});
  const nn::Weights embedder = w / "transformer.condition_embedder.text_embedder";
  Value text = nn::qwen3_encode(tokens, w / "text_encoder.model", c.text) * is_token;
  text = nn::linear(gelu_tanh(nn::linear(text, embedder / "linear_1", c.width)), embedder / "linear_2", c.width);
  std::vector<KeyValues> kept;
  for (int64_t i = 0; i < c.layers; ++i) {
    const auto keep = [&](const std::string& name, Value rows) {
      const Value state = graph.state(name + std::to_string(i), DType::f32, rows.shape());
      write(state, rows, zeros);
      return state;
    };
    const nn::Weights cross = w / "transformer.blocks" / i / "attn2";
    const Value keys = keep("keys ", normed_projection(text, cross, "k", c));
    kept.push_back({keys, keep("values ", nn::linear(text, cross / "to_v", c.width))});
  }
  return kept;
}

// Row `first` of `modulation` is a shift, and the next a scale to which 1 has been added.
Value modulated_norm(Value x, Value modulation, int64_t first, float epsilon) {
  return nn::layer_norm(x, epsilon) * slice(modulation, 1, first + 1, first + 2) +
         slice(modulation, 1, first, first + 1);
}

Value wan_block(Value x, const KeyValues& text, Value modulation, Value turns, const nn::Weights& w, const Config& c) {
  const int64_t head_dim = c.width / c.heads;
  std::optional<Graph::Scope> scope(std::in_place, x.graph(), "attention");
  Value h = modulated_norm(x, modulation, 0, c.epsilon);
  const Value values = nn::linear(h, w / "attn1.to_v", c.width);
  const Value queries = turn_pairs(normed_projection(h, w / "attn1", "q", c), turns);
  const Value keys = turn_pairs(normed_projection(h, w / "attn1", "k", c), turns);
  h = nn::linear(attention(queries, {{keys, values}}, head_dim), w / "attn1.to_out.0", c.width);
  x = x + h * slice(modulation, 1, 2, 3);

  scope.emplace(x.graph(), "cross");
  h = normed_projection(nn::layer_norm(x, w / "norm2", c.epsilon), w / "attn2", "q", c);
  x = x + nn::linear(attention(h, {text}, head_dim), w / "attn2.to_out.0", c.width);

  scope.emplace(x.graph(), "mlp");
  h = gelu_tanh(nn::linear(modulated_norm(x, modulation, 3, c.epsilon), w / "ffn.net.0.proj", c.hidden));
  return x + nn::linear(h, w / "ffn.net.2", c.width) * slice(modulation, 1, 5, 6);
}

// [prompts, rows, width], from latents [1, rows, width].
Value velocity(Value latents, Value timestep, const std::vector<KeyValues>& texts, const nn::Weights& w,
               const Config& c) {
  Graph& graph = latents.graph();
  const nn::Weights embedder = w / "condition_embedder";
  Value time = silu(nn::linear(timestep, embedder / "time_embedder.linear_1", c.width));
  time = nn::linear(time, embedder / "time_embedder.linear_2", c.width);
  const Value projected = nn::linear(silu(time), embedder / "time_proj", kModulations * c.width);
  const auto table = [&](const nn::Weights& owner, const std::vector<float>& ones) {
    const int64_t rows = std::ssize(ones);
    return owner.parameter("scale_shift_table", {1, rows, c.width}) + reshape(nn::constant(graph, ones), {rows, 1});
  };
  std::vector<Value> tables(c.layers);
  for (int64_t i = 0; i < c.layers; ++i) tables[i] = table(w / "blocks" / i, {0, 1, 0, 0, 1, 0});
  const Value modulations = concat(tables, 0) + reshape(projected, {1, kModulations, c.width});
  const Value last = table(w, {0, 1}) + time;

  const Value turns = tile(rotary_turns(graph, latents.dim(1), c.width / c.heads), c.width);
  Value x = pointwise(concat(std::vector(texts.front().keys.dim(0), latents), 0), w / "patch_embedding", c.width);
  for (int64_t i = 0; i < c.layers; ++i) {
    x = wan_block(x, texts[i], slice(modulations, 0, i, i + 1), turns, w / "blocks" / i, c);
  }
  return nn::linear(modulated_norm(x, last, 0, c.epsilon), w / "proj_out", c.latent_width);
}

}  // namespace

nn::Pieces decoder_pieces(const Config& c) { return {c.latents(), 512, c.decoder.context()}; }

void write_network(Graph& graph, nn::WeightSource& weights, const Config& c, int64_t prompts) {
  const nn::Weights w(graph, weights);
  graph.begin_entry("text");
  const std::vector<KeyValues> texts = read_text(graph, w, c, prompts);

  graph.begin_entry("step");
  std::optional<Graph::Scope> scope(std::in_place, graph, "step");
  const Value latents = graph.input("latents", DType::f32, {1, c.latents(), c.latent_width});
  const Value timestep = graph.input("timestep", DType::f32, {1, 1, nn::kTimestepWidth});
  const Value factors = graph.input("factors", DType::f32, {2});
  Value v = velocity(latents, timestep, texts, w / "transformer", c);
  if (prompts == 2) v = slice(v, 0, 1, 2) + (slice(v, 0, 0, 1) - slice(v, 0, 1, 2)) * slice(factors, 0, 0, 1);
  graph.output("latents", latents + v * slice(factors, 0, 1, 2));

  graph.begin_entry("decode");
  scope.emplace(graph, "decoder");
  const Value piece = graph.input("latents", DType::f32, {1, decoder_pieces(c).size(), c.latent_width});
  const Value wave =
      nn::decode_waveform(pointwise(piece, w / "vae.post_quant_conv", c.latent_width), w / "vae.decoder", c.decoder);
  graph.output("audio", tanh(reshape(wave, {piece.dim(1), c.decoder.hop()})));
}

}  // namespace tachy::moss_sound
