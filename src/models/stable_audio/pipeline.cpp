#include "models/stable_audio/pipeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/stable_audio/decoder.h"
#include "models/stable_audio/transformer.h"
#include "nn/layers.h"
#include "plan/passes.h"

namespace tachy::stable_audio {
namespace {

// Stability's code generates so much more than it returns.
constexpr double kExtraSeconds = 6;
constexpr int64_t kPieceLatents = 512;

// The result is in state buffers.
Conditions write_prompt(const Weights& w, Graph& graph, const Config& config, int64_t batch) {
  const TextConfig& c = config.text;
  const Value is_text = graph.input("is_text", DType::f32, {batch, c.rows, 1});
  const Value text =
      encode_text(graph.input("tokens", DType::i32, {batch, c.rows}), is_text, w / "text_encoder.encoder", c);
  const Value features = graph.input("duration", DType::f32, {1, 1, config.duration.features});
  const Value duration = nn::linear(features, w / "duration_embedder.linear", c.width);

  // Padding becomes a learned row, and stays visible. A prompt that is not `present` is all zeros.
  const Value padding = (w / "transformer").parameter("prompt_padding_embedding", {c.width});
  const Value present = graph.input("present", DType::f32, {batch, 1, 1});
  const Value rows = concat({(text * is_text + padding * logical_not(is_text)) * present, duration * present}, 1);
  Conditions conditions = embed_conditions(rows, duration, w / "transformer", config.transformer);

  const Value zeros = graph.input("zeros", DType::i32, {batch});
  const Value zero = graph.input("zero", DType::i32, {1});
  int count = 0;
  const auto keep = [&](Value& x) {
    const Value state = graph.state(fmt::format("condition {}", count++), DType::f32, x.shape());
    write(state, x, x.dim(0) == batch ? zeros : zero);
    x = state;
  };
  keep(conditions.duration);
  for (Heads& heads : conditions.context) {
    std::ranges::for_each(heads.keys, keep);
    keep(heads.values);
  }
  return conditions;
}

// By Box and Muller's transform, from two seeds [1, 1, 2].
Value standard_normal(Value seeds, const Shape& shape) {
  const auto uniform = [&](int64_t i) {
    return random(cast(reshape(slice(seeds, 2, i, i + 1), {1}), DType::i32), shape);
  };
  const Value inverse_radius = rsqrt(log(uniform(0) * -0.5F + 0.5F) * -2);
  return cos(uniform(1) * std::numbers::pi_v<float>) / inverse_radius;
}

}  // namespace

Pipeline::Pipeline(nn::WeightSource& weights, const Config& config, const SoundRequest& request)
    : weights(weights), config(config), has_given_noise(config.decoder.token_noise > 0 && request.noise.is_given()) {
  const int64_t hop = config.decoder.latent_samples();
  const auto samples_in = [&](double seconds) { return seconds * static_cast<double>(config.sample_rate); };
  samples = static_cast<int64_t>(samples_in(request.seconds));
  if (config.layout == Layout::diffusers) {
    length = real_length = static_cast<int64_t>(std::ceil(samples_in(request.seconds) / static_cast<double>(hop)));
    prompts = request.guidance > 1 ? 2 : 1;
  } else {
    const int64_t wanted = ceil_div(static_cast<int64_t>(samples_in(request.seconds + kExtraSeconds)), hop);
    length = std::min(round_up(wanted, config.latent_multiple), config.most_latents);
    real_length = std::min(ceil_div(samples, hop) + static_cast<int64_t>(samples_in(kExtraSeconds)) / hop, length);
    prompts = request.guidance != 1 ? 2 : 1;
  }
  const int64_t grain = std::max<int64_t>(config.decoder.chunk, 1);
  decoded = std::min(round_up(ceil_div(samples, hop) + config.decoder.context(), grain), length);
}

int64_t Pipeline::noise_columns() const {
  const DecoderConfig& c = config.decoder;
  if (c.token_noise == 0) return 0;
  return has_given_noise ? c.stride * c.layer.width : 2;
}

nn::Pieces Pipeline::pieces() const {
  return {decoded, kPieceLatents, config.decoder.context(), std::max<int64_t>(config.decoder.chunk, 1)};
}

void Pipeline::write_entries(Graph& graph) const {
  const Weights w(graph, weights);
  const TransformerConfig& c = config.transformer;
  graph.begin_entry("prompt");
  const Conditions conditions = write_prompt(w, graph, config, prompts);
  {
    graph.begin_entry("step");
    const Graph::Scope scope(graph, "step");
    Step step{graph.input("latents", DType::f32, {1, length, c.channels}),
              graph.input("time", DType::f32, {1, 1, c.time_features})};
    if (config.layout == Layout::stability) {
      step.is_real = graph.input("is_real", DType::f32, {1, c.memory_tokens + length, 1});
    }
    graph.output("velocity", velocity(step, conditions, w / "transformer", c));
  }
  graph.begin_entry("decode");
  const Graph::Scope scope(graph, "decoder");
  const int64_t size = pieces().size();
  const Value rows = graph.input("latents", DType::f32, {1, size, c.channels + noise_columns()});
  std::optional<Value> noise;
  if (noise_columns() > 0) {
    const Value rest = slice(rows, 2, c.channels, rows.dim(2));
    const Shape shape{size, config.decoder.stride, config.decoder.layer.width};
    noise = has_given_noise ? reshape(rest, shape) : standard_normal(slice(rest, 1, 0, 1), shape);
  }
  graph.output("audio", decode(slice(rows, 2, 0, c.channels), noise, w / "vae", config.decoder));
}

Blueprint Pipeline::blueprint() const {
  const auto write = [*this] {
    Graph graph;
    write_entries(graph);
    return graph;
  };
  Blueprint blueprint{&weights, write, fmt::format("{} {} {} {}", length, pieces().size(), prompts, has_given_noise)};
  // No residual path bypasses the transformer's ends and its conditions, and the decoder's rounding would be heard as
  // hiss. A pattern must match a matmul that is rounded.
  const auto keep_wide = [&](const char* pattern, int64_t narrowest) {
    if (narrowest > kThinMatrix) blueprint.wide.emplace_back(pattern);
  };
  const TransformerConfig& c = config.transformer;
  keep_wide("duration_embedder.*", std::min(config.text.width, config.duration.features));
  keep_wide("transformer.to_*", c.layer.width);
  keep_wide("transformer.global_*", c.layer.width);
  keep_wide("transformer.p*", c.channels);
  keep_wide("vae.*", config.decoder.layer.width);
  return blueprint;
}

}  // namespace tachy::stable_audio
