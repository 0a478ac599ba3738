#include "models/cosmos3/network.h"

#include <fmt/core.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "engine/checks.h"
#include "engine/workload.h"
#include "models/cosmos3/cosmos3.h"
#include "nn/flow.h"

namespace tachy::cosmos3 {
namespace {

// NVIDIA's schedule for actions. A checkpoint's scheduler is set up for making video.
constexpr double kFirstTime = 0.999;
constexpr double kShift = 10;

int64_t latents(int64_t pixels) { return std::max<int64_t>(pixels / kLatentPixels, 1); }

void check_task(const WindowTask& task, const Config& config) {
  const auto& [frames, height, width, content_height, content_width] = task.shape;
  if (frames < 2 || frames % kLatentFrames != 1) {
    throw Error("a window has {} frames; expected one more than a multiple of {}, such as 61", frames, kLatentFrames);
  }
  if (height % kLatentPixels != 0 || width % kLatentPixels != 0 || std::min(content_height, content_width) < 1 ||
      content_height > height || content_width > width) {
    throw Error("a window is {}x{} on a canvas of {}x{}; expected a canvas that holds it, in multiples of {}",
                content_width, content_height, width, height, kLatentPixels);
  }
  if (task.domain.id >= config.domains || task.domain.width > config.action_width) {
    throw Error("the domain {} is number {} and {} wide, and this model has only {} domains of up to {}",
                task.domain.name, task.domain.id, task.domain.width, config.domains, config.action_width);
  }
}

}  // namespace

Graph write_graph(nn::WeightSource& weights, const Config& config, const WindowTask& task) {
  check_task(task, config);
  const WindowShape& shape = task.shape;
  Graph graph;
  const auto state = [&](const std::string& name, Value like) { return graph.state(name, DType::f32, like.shape()); };
  const auto zero = [&] { return graph.input("zero", DType::i32, {1}); };

  std::vector<KeyValues> text;
  {
    graph.begin_entry("text");
    const Graph::Scope scope(graph, "text");
    const Value count = graph.input("count", DType::i32, {1});
    const auto by_token = [&](const std::string& name) {
      return with_length(graph.input(name, DType::i32, {1, kMostCaptionTokens, 1}), count);
    };
    const Caption caption{by_token("tokens"), by_token("positions"), zero()};
    for (const auto& [keys, values] : read_caption(caption, weights, config)) {
      text.push_back(
          {state(fmt::format("keys {}", text.size()), keys), state(fmt::format("values {}", text.size()), values)});
      write(text.back().keys, keys, caption.first);
      write(text.back().values, values, caption.first);
    }
  }

  Value video;
  {
    graph.begin_entry("encode");
    const Graph::Scope scope(graph, "encoder");
    const Value first = zero();
    const Value pixels = graph.input("pixels", DType::f32, {shape.frames, shape.height, shape.width, 3});
    const Value tokens =
        embed_video(pixels, latents(shape.content_height), latents(shape.content_width), weights, config);
    video = state("video", tokens);
    write(video, tokens, first);
  }

  graph.begin_entry("denoise");
  const Graph::Scope scope(graph, "denoise");
  const Value count = graph.input("count", DType::i32, {1});
  for (auto& [keys, values] : text)
    std::tie(keys, values) = std::pair(with_length(keys, count), with_length(values, count));
  const Value noise = graph.input("noise", DType::f32, {1, shape.frames - 1, task.domain.width});
  const Value positions = graph.input("positions", DType::f32, {1, video.dim(1) + noise.dim(1), 3});
  const Conditions given{text, video, positions, task.domain};
  nn::Velocity flow = [&](Value x, float time) { return velocity(x, time, given, weights, config); };
  if (!task.computed_steps.empty()) flow = nn::only_at_steps(task.computed_steps, flow);
  graph.output("actions", nn::unipc(noise, nn::shifted_times(kSteps, kFirstTime, kShift), flow));
  return graph;
}

Blueprint blueprint_of(nn::WeightSource& weights, const Config& config, const WindowTask& task) {
  const auto& [frames, height, width, content_height, content_width] = task.shape;
  return {&weights, [&weights, &config, task] { return write_graph(weights, config, task); },
          fmt::format("{} {} {} {} {} {} {}", frames, height, width, content_height, content_width, task.domain.name,
                      fmt::join(task.computed_steps, ","))};
}

WindowOutcome infer_window(const Window& window, const WindowShape& shape, const Config& config, Captions captions,
                           Runner& runner) {
  if (window.tokens.empty() || std::ssize(window.tokens) > kMostCaptionTokens) {
    throw Error("the caption has {} tokens; expected at most {}. Shorten the prompt", window.tokens.size(),
                kMostCaptionTokens);
  }
  check_tokens(window.tokens, config.vocabulary);
  const auto ports = [&](Entry entry) { return runner.ports(entry); };
  WindowOutcome outcome;
  const auto launch = [&](Entry entry) { outcome.saturated |= !runner.run_and_watch(entry).empty(); };
  auto& last_caption = runner.state<std::vector<int32_t>>();
  const bool is_cached = window.tokens == std::exchange(last_caption, {}) && captions == Captions::reuse;
  const std::array zero{int32_t{0}};
  const std::array count{static_cast<int32_t>(window.tokens.size())};

  std::vector<int32_t> places(window.tokens.size());
  std::iota(places.begin(), places.end(), 0);
  ports(kText).write("zero", zero);
  ports(kText).write("count", count);
  ports(kText).write("tokens", window.tokens);
  ports(kText).write("positions", places);
  if (!is_cached) launch(kText);

  ports(kEncode).write("zero", zero);
  ports(kEncode).write("pixels", window.pixels);
  launch(kEncode);

  const auto start = Clock::now();
  const std::vector<float> coordinates = positions(shape.frames, latents(shape.content_height),
                                                   latents(shape.content_width), window.fps, count[0], config);
  ports(kDenoise).write("count", count);
  ports(kDenoise).write("noise", window.noise);
  ports(kDenoise).write("positions", coordinates);
  launch(kDenoise);
  outcome.actions = ports(kDenoise).floats("actions");
  outcome.denoise_ms = ms_since(start);
  if (!all_finite(outcome.actions)) {
    throw Error("the actions are not finite; the weights or the noise may be damaged, or need a wider --precision");
  }
  // A caption that saturated must say so each time.
  if (!outcome.saturated) last_caption = window.tokens;
  return outcome;
}

}  // namespace tachy::cosmos3
