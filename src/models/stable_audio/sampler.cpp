// The host's part of a request. It takes the sampler's steps, so that one plan serves any number of them.
#include <algorithm>
#include <array>
#include <future>
#include <random>

#include "models/stable_audio/pipeline.h"
#include "models/stable_audio/schedule.h"
#include "nn/transformer/local_attention.h"
#include "tasks/sound/decoding.h"

namespace tachy::stable_audio {
namespace {

using Floats = std::vector<float>;

void read_prompts(const Pipeline& pipeline, const std::vector<std::vector<int32_t>>& prompts, double seconds,
                  Runner& runner) {
  const Config& config = pipeline.config;
  const int64_t rows = config.text.rows;
  std::vector<int32_t> tokens(pipeline.prompts * rows);
  Floats is_text(tokens.size());
  Floats present(pipeline.prompts, 1);
  for (int64_t i = 0; i < pipeline.prompts; ++i) {
    std::ranges::copy(prompts[i], &tokens[i * rows]);
    std::fill_n(&is_text[i * rows], prompts[i].size(), 1);
  }
  // Guidance steers away from the empty prompt in diffusers, and from no prompt at all in Stability's code.
  if (pipeline.prompts == 2 && config.layout == Layout::stability) present[1] = 0;
  const DurationConfig& c = config.duration;
  const float share = (static_cast<float>(std::max(seconds, c.shortest)) - static_cast<float>(c.shortest)) /
                      static_cast<float>(c.longest - c.shortest);

  const Ports ports = runner.ports(Pipeline::kPrompt);
  ports.write("tokens", tokens);
  ports.write("is_text", is_text);
  ports.write("present", present);
  ports.write("duration",
              fourier_features(share, c.frequencies.empty() ? fourier_frequencies(c.features) : c.frequencies));
  ports.write("zeros", std::vector<int32_t>(pipeline.prompts));
  ports.write("zero", std::array{int32_t{0}});
  runner.run(Pipeline::kPrompt);
}

// `both` has the prompt's velocity and then the other's. Stability's guidance is the adaptive projected kind: it leaves
// out the part of their difference that lies along the sample that the first heads for.
Floats guide(Floats both, const Floats& x, float level, float guidance, const Pipeline& pipeline) {
  const auto apart = [&](size_t i) { return both[i] - both[x.size() + i]; };
  const auto sample = [&](size_t i) { return x[i] - level * both[i]; };
  const size_t real = pipeline.real_length * pipeline.config.transformer.channels;
  double product = 0;
  double square = 1e-16;
  for (size_t i = 0; i < real; ++i) {
    product += apart(i) * sample(i);
    square += sample(i) * sample(i);
  }
  const auto along = static_cast<float>(pipeline.config.layout == Layout::stability ? product / square : 0);
  for (size_t i = 0; i < real; ++i) both[i] += (guidance - 1) * (apart(i) - along * sample(i));
  both.resize(x.size());
  return both;
}

// The host draws noise while the device works.
std::future<Floats> draw_ahead(const Pipeline& pipeline, SoundRequest& request) {
  return std::async(std::launch::async, [&] { return request.noise.draw(pipeline.length); });
}

Floats denoise(const Pipeline& pipeline, Floats x, SoundRequest& request, Runner& runner) {
  const TransformerConfig& c = pipeline.config.transformer;
  const int64_t steps = request.is_tour ? 1 : request.steps;
  const Floats levels = noise_levels(pipeline.config.schedule, steps,
                                     ceil_div(pipeline.samples, pipeline.config.decoder.latent_samples()));
  const Floats frequencies = fourier_frequencies(c.time_features);
  Floats is_real(c.memory_tokens + pipeline.real_length, 1);
  is_real.resize(c.memory_tokens + pipeline.length);
  for (int64_t step = 0; step < steps; ++step) {
    runner.reporter.progress(sound::kDenoising, step, steps);
    std::future<Floats> drawn = pipeline.config.is_distilled ? draw_ahead(pipeline, request) : std::future<Floats>();
    const float level = levels[step];
    const float next = levels[step + 1];
    const Ports ports = runner.ports(Pipeline::kStep);
    ports.write("latents", x);
    ports.write("time", fourier_features(level, frequencies));
    if (pipeline.config.layout == Layout::stability) ports.write("is_real", is_real);
    runner.run(Pipeline::kStep);
    Floats v = ports.floats("velocity");
    if (pipeline.prompts == 2) v = guide(std::move(v), x, level, static_cast<float>(request.guidance), pipeline);
    if (drawn.valid()) {
      const Floats noise = drawn.get();
      for (size_t i = 0; i < x.size(); ++i) x[i] = (1 - next) * (x[i] - level * v[i]) + next * noise[i];
    } else {
      for (size_t i = 0; i < x.size(); ++i) x[i] += (next - level) * v[i];
    }
  }
  runner.reporter.progress(sound::kDenoising, steps, steps);
  return x;
}

// See `Pipeline::noise_columns`.
Floats decoder_rows(const Pipeline& pipeline, Floats latents, SoundRequest& request) {
  const int64_t channels = pipeline.config.transformer.channels;
  if (const float level = pipeline.config.decoder.latent_noise; level > 0) {
    const Floats noise = request.noise.draw(pipeline.length);
    for (size_t i = 0; i < latents.size(); ++i) latents[i] += level * noise[i];
  }
  const int64_t columns = pipeline.noise_columns();
  Floats extra(pipeline.length * columns);
  if (pipeline.has_given_noise) {
    extra = request.noise.draw(ceil_div(std::ssize(extra), channels));
  } else {
    std::mt19937_64 bits(~request.seed);
    std::ranges::generate(extra, [&] { return static_cast<float>(bits() >> 40); });
  }
  Floats rows;
  for (int64_t row = 0; row < pipeline.decoded; ++row) {
    rows.insert(rows.end(), latents.begin() + row * channels, latents.begin() + (row + 1) * channels);
    rows.insert(rows.end(), extra.begin() + row * columns, extra.begin() + (row + 1) * columns);
  }
  return rows;
}

}  // namespace

std::vector<float> generate_sound(const Pipeline& pipeline, const std::vector<int32_t>& tokens,
                                  const std::vector<int32_t>& empty_prompt, SoundRequest& request, Runner& runner) {
  std::future<Floats> noise = draw_ahead(pipeline, request);
  read_prompts(pipeline, {tokens, empty_prompt}, request.seconds, runner);
  const Floats rows = decoder_rows(pipeline, denoise(pipeline, noise.get(), request, runner), request);
  if (const DecoderConfig& c = pipeline.config.decoder; c.chunk == 0) {
    runner.ports(Pipeline::kDecode).write(nn::kReachInput, std::array{static_cast<int32_t>(c.reach())});
  }
  Floats audio = sound::decode_in_pieces(runner, Pipeline::kDecode, rows, pipeline.pieces(), request.is_tour);
  audio.resize(pipeline.samples * pipeline.config.decoder.channels);
  return audio;
}

}  // namespace tachy::stable_audio
