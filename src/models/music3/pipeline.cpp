#include "models/music3/pipeline.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "models/music3/frames.h"
#include "models/music3/transformer.h"
#include "nn/audio/snake_decoder.h"
#include "nn/flow.h"
#include "nn/guided_pair.h"
#include "nn/layers.h"

namespace tachy::music3 {
namespace {

constexpr std::string_view kComposing = "Composing";
constexpr int64_t kPromptRows = 512;  // Of one launch.
constexpr std::array kSides{"left", "right"};

// In latents. A window begins with so many of the last one's, and takes over from it in the middle of those.
constexpr int64_t kCarried = kHopLatents / 2;
constexpr int64_t kSeam = kCarried / 2;

// Each side has half of the latents' channels. Only the first `count` latents are true.
Value decode_side(Value latents, Value count, const nn::Weights& w, const VocoderConfig& c) {
  nn::SnakeDecoder decoder{.strides = c.strides,
                           .channels = 1,
                           .has_beta = false,
                           .has_last_bias = true,
                           .names = {"conv_in", "blocks", "snake_out", "conv_out"}};
  for (size_t block = 0; block <= c.strides.size(); ++block) decoder.widths.push_back(c.width >> block);
  const Value wave = nn::decode_waveform(nn::convolution(latents, w / "dec_in_proj", c.input, {1}), w, decoder, count);
  return tanh(reshape(wave, {latents.dim(1), decoder.hop()}));
}

nn::Continuation continuation(Graph& graph, int64_t rows) {
  return {graph.input("positions", DType::i32, {2, rows, 1}), graph.input("first", DType::i32, {2}),
          round_up(kMostTokens + kMostFrames, 64)};
}

void continue_at(const Ports& ports, int64_t first, int64_t rows) {
  std::vector<int32_t> positions(2 * rows);
  for (int64_t i = 0; i < 2 * rows; ++i) positions[i] = static_cast<int32_t>(first + i % rows);
  ports.write("positions", positions);
  ports.write("first", std::array{positions[0], positions[0]});
}

// All but the last token, with which the first frame begins. The frames overwrite what the padding leaves in the
// caches.
void read_prompt(std::span<const int32_t> tokens, Runner& runner) {
  const int64_t count = std::ssize(tokens) - 1;
  const Ports ports = runner.ports(Pipeline::kPrompt);
  for (int64_t first = 0; first < count; first += kPromptRows) {
    std::vector<int32_t> pair(2 * kPromptRows, kUnconditioned);
    for (int64_t i = first; i < std::min(first + kPromptRows, count); ++i) {
      pair[i - first] = tokens[i];
      if (i == 0 || i == count - 1) pair[kPromptRows + i - first] = tokens[i];
    }
    ports.write("tokens", pair);
    continue_at(ports, first, kPromptRows);
    runner.run(Pipeline::kPrompt);
  }
}

struct Window {
  std::vector<float> latents;
  std::vector<int32_t> conditions;  // For each latent, its row of the state that holds two windows' conditions.

  [[nodiscard]] int64_t size() const { return std::ssize(conditions); }
};

// Each latent takes the nearest frame's condition.
Window begin_window(std::span<const float> hidden, int64_t index, SoundNoise& noise, const Config& config,
                    Runner& runner) {
  const int64_t frames = std::ssize(hidden) / config.language.width;
  const auto first = static_cast<int32_t>(index % 2 * kWindowFrames);
  std::vector<float> padded(hidden.begin(), hidden.end());
  padded.resize(kWindowFrames * config.language.width);
  const Ports ports = runner.ports(Pipeline::kCondition);
  ports.write("hidden", padded);
  ports.write("first", std::array{first});
  runner.run(Pipeline::kCondition);

  const int64_t count = config.latent_count(frames);
  const float step = static_cast<float>(frames) / static_cast<float>(count);
  Window window{noise.draw(count)};
  for (int64_t i = 0; i < count; ++i) {
    window.conditions.push_back(first + static_cast<int32_t>(static_cast<float>(i) * step));
  }
  return window;
}

// Euler's steps from time 0 to 1. The `carried` latents go straight from their noise to where they are known to end.
void denoise(Window& window, std::span<const float> carried, const SoundRequest& request, const Config& config,
             Runner& runner, const std::function<void()>& after_step) {
  std::vector<float> times;
  for (const double level : nn::shifted_times(request.steps, 1, config.flow.shift)) {
    times.push_back(1 - static_cast<float>(level));
  }
  times.push_back(1);
  const int64_t rows = config.latent_count(kWindowFrames);
  const auto count = static_cast<int32_t>(window.size());
  std::vector<int32_t> conditions = window.conditions;
  conditions.resize(rows, conditions.back());
  const std::vector<float> noise = window.latents;
  std::vector<float>& x = window.latents;
  x.resize(rows * config.flow.channels);
  const Ports ports = runner.ports(Pipeline::kStep);
  for (int64_t step = 0; step < request.steps; ++step) {
    const float time = times[step];
    for (size_t i = 0; i < carried.size(); ++i) x[i] = (1 - (1 - 1e-6F) * time) * noise[i] + time * carried[i];
    ports.write("conditions", conditions);
    ports.write("counts", std::array{count, count});
    ports.write("time", std::array{time});
    ports.write("guidance", std::array{static_cast<float>(request.guidance)});
    ports.write("latents", x);
    runner.run(Pipeline::kStep);
    const std::vector<float> velocity = ports.floats("velocity");
    for (size_t i = 0; i < noise.size(); ++i) x[i] += (times[step + 1] - time) * velocity[i];
    after_step();
  }
  std::ranges::copy(carried, x.begin());
}

std::vector<float> decode(const std::vector<Window>& windows, int64_t hop, Runner& runner) {
  const Ports ports = runner.ports(Pipeline::kDecode);
  const int64_t total = std::ssize(windows);
  std::vector<float> audio;
  for (int64_t i = 0; i < total; ++i) {
    runner.reporter.progress(sound::kDecoding, i, total);
    ports.write("count", std::array{static_cast<float>(windows[i].size())});
    ports.write("latents", windows[i].latents);
    runner.run(Pipeline::kDecode);
    const std::array sides{ports.floats(kSides[0]), ports.floats(kSides[1])};
    const int64_t end = windows[i].size() - (i + 1 < total ? kHopLatents - kSeam : 0);
    for (int64_t at = i > 0 ? kSeam * hop : 0; at < end * hop; ++at) {
      for (const std::vector<float>& side : sides) audio.push_back(side[at]);
    }
  }
  runner.reporter.progress(sound::kDecoding, total, total);
  return audio;
}

}  // namespace

void Pipeline::write(Graph& graph) const {
  const nn::Weights w(graph, weights);
  const auto integers = [&](const char* name, const Shape& shape) { return graph.input(name, DType::i32, shape); };
  const auto floats = [&](const char* name, const Shape& shape) { return graph.input(name, DType::f32, shape); };
  const int64_t codebooks = config.depth.codebooks;
  const int64_t rows = config.latent_count(kWindowFrames);
  const int64_t channels = config.flow.channels;

  graph.begin_entry("prompt");
  const Value tokens = integers("tokens", {2, kPromptRows});
  read_tokens(tokens, continuation(graph, kPromptRows), w, config);

  graph.begin_entry("frame");
  const nn::Continuation at = continuation(graph, 1);
  const Draws draws{integers("seeds", {codebooks}), integers("given", {codebooks}), integers("zeros", {2})};
  const LastFrame last{integers("token", {2, 1}), integers("residual", {2, codebooks - 1}), floats("shares", {2})};
  const Frame frame = next_frame(last, at, draws, w, config);
  graph.output("codes", frame.codes);
  graph.output("hidden", frame.hidden);

  graph.begin_entry("condition");
  const Value conditions = graph.state("conditions", DType::f32, {1, 2 * kWindowFrames, config.flow.condition});
  {
    const Graph::Scope scope(graph, "condition");
    const Value first = integers("first", {1});
    const Value hidden = floats("hidden", {1, kWindowFrames, config.language.width});
    tachy::write(conditions, encode_condition(hidden, w / "condition_encoder", config.flow), first);
  }

  graph.begin_entry("step");
  {
    const Graph::Scope scope(graph, "flow");
    const Value guidance = floats("guidance", {1});
    const Step step{floats("latents", {1, rows, channels}), gather(conditions, integers("conditions", {1, rows})),
                    floats("time", {1, 1, 1}), integers("counts", {2})};
    graph.output("velocity", nn::guide(velocities(step, w / "transformer", config.flow), guidance));
  }

  graph.begin_entry("decode");
  const Graph::Scope scope(graph, "vocoder");
  const Value count = floats("count", {1});
  const Value latents = floats("latents", {1, rows, channels});
  for (int64_t side = 0; side < 2; ++side) {
    const Value own = slice(latents, 2, side * channels / 2, (side + 1) * channels / 2);
    graph.output(kSides.at(side), decode_side(own, count, w / "vocoder", config.vocoder));
  }
}

std::vector<float> Pipeline::compose(Composition& composition, Runner& runner) const {
  const int64_t codebooks = config.depth.codebooks;
  const int64_t frames = composition.most_frames;
  const auto seed = static_cast<uint32_t>(composition.seed) ^ random_bits(0, composition.seed >> 32);
  const auto share = static_cast<float>(1 / std::sqrt(codebooks));
  composition.codes.resize((frames + 1) * codebooks, -1);
  runner.reporter.progress(kComposing, 0, frames);
  read_prompt(composition.tokens, runner);

  const Ports ports = runner.ports(kFrame);
  int32_t token = composition.tokens.back();
  std::vector<int32_t> residual(codebooks - 1);
  std::vector<uint32_t> seeds(codebooks);
  std::vector<float> hidden;
  for (int64_t frame = 0; frame <= frames; ++frame) {
    const std::span codes = std::span(composition.codes).subspan(frame * codebooks, codebooks);
    for (int64_t i = 0; i < codebooks; ++i) seeds[i] = random_bits(seed, frame * codebooks + i);
    continue_at(ports, std::ssize(composition.tokens) - 1 + frame, 1);
    ports.write("seeds", seeds);
    ports.write("given", codes);
    ports.write("zeros", std::array<int32_t, 2>{});
    ports.write("token", std::array{token, token});
    for (const int64_t half : {0, 1}) ports.write("residual", residual, half * (codebooks - 1));
    ports.write("shares", frame == 0 ? std::array{1.0F, 0.0F} : std::array{share, share});
    runner.run(kFrame);
    std::ranges::copy(ports.floats("codes"), codes.begin());
    if (std::ranges::min(codes) < 0) {
      throw Error("a logit is not finite, so the weights are probably damaged; save or download them again");
    }
    if (codes[0] == kEndCode) break;
    token = kFirstCode + codes[0];
    std::ranges::copy(codes.subspan(1), residual.begin());
    if (frame == 0) continue;
    const std::vector<float> row = ports.floats("hidden");
    hidden.insert(hidden.end(), row.begin(), row.end());
    if (frame < frames) runner.reporter.progress(kComposing, frame, frames);
  }
  runner.reporter.progress(kComposing, frames, frames);
  if (hidden.empty()) throw Error("the model ended the song before its first frame; try another seed or other lyrics");
  return hidden;
}

std::vector<float> Pipeline::render(std::span<const float> hidden, SoundRequest& request, Runner& runner) const {
  const int64_t width = config.language.width;
  const int64_t channels = config.flow.channels;
  const int64_t frames = std::ssize(hidden) / width;
  const int64_t count = std::max<int64_t>(ceil_div(frames, kHopFrames) - 1, 1);
  int64_t done = 0;
  const auto report = [&] { runner.reporter.progress(sound::kDenoising, done++, count * request.steps); };
  std::ignore = runner.ports(kCondition);  // This may load the stage, which is no part of a step.
  report();
  std::vector<Window> windows;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * kHopFrames;
    const std::span own = hidden.subspan(first * width, std::min(kWindowFrames, frames - first) * width);
    Window window = begin_window(own, i, request.noise, config, runner);
    std::span<const float> carried;
    if (i > 0) {
      const Window& last = windows.back();
      const int64_t from = last.size() - kHopLatents;
      carried = std::span(last.latents).subspan(from * channels, kCarried * channels);
      std::copy_n(&last.conditions[from], kCarried, window.conditions.begin());
    }
    denoise(window, carried, request, config, runner, report);
    windows.push_back(std::move(window));
  }
  return decode(windows, config.latents.hop, runner);
}

}  // namespace tachy::music3
