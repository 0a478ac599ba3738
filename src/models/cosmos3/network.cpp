#include "models/cosmos3/network.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "engine/checks.h"
#include "engine/ports.h"
#include "models/cosmos3/cosmos3.h"
#include "nn/flow.h"

namespace tachy {
namespace {

using cosmos3::kLatentFrames;
using cosmos3::kLatentPixels;

// NVIDIA's schedule for actions. A checkpoint's scheduler is set up for making video.
constexpr double kFirstTime = 0.999;
constexpr double kShift = 10;

int64_t latents(int64_t pixels) { return std::max<int64_t>(pixels / kLatentPixels, 1); }

void check_task(const ClipTask& task, const cosmos3::Config& config) {
  const auto& [frames, height, width, content_height, content_width] = task.shape;
  if (frames < 2 || frames % kLatentFrames != 1) {
    throw Error("a clip has {} frames; expected one more than a multiple of {}, such as 61", frames, kLatentFrames);
  }
  if (height % kLatentPixels != 0 || width % kLatentPixels != 0 || std::min(content_height, content_width) < 1 ||
      content_height > height || content_width > width) {
    throw Error("a clip is {}x{} on a canvas of {}x{}; expected a canvas that holds it, in multiples of {}",
                content_width, content_height, width, height, kLatentPixels);
  }
  if (task.domain.id >= config.domains || task.domain.width > config.action_width) {
    throw Error("the domain {} is number {} and {} wide, and this model has only {} domains of up to {}",
                task.domain.name, task.domain.id, task.domain.width, config.domains, config.action_width);
  }
}

}  // namespace

Graph write_clip_graph(nn::WeightSource& weights, const cosmos3::Config& config, const ClipTask& task) {
  check_task(task, config);
  const ClipShape& shape = task.shape;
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
    const cosmos3::Caption caption{by_token("tokens"), by_token("positions"), zero()};
    for (const auto& [keys, values] : cosmos3::read_caption(caption, weights, config)) {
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
        cosmos3::embed_video(pixels, latents(shape.content_height), latents(shape.content_width), weights, config);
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
  const cosmos3::Conditions given{text, video, positions, task.domain};
  nn::Velocity velocity = [&](Value x, float time) { return cosmos3::velocity(x, time, given, weights, config); };
  if (!task.computed_steps.empty()) velocity = nn::only_at_steps(task.computed_steps, velocity);
  graph.output("actions", nn::unipc(noise, nn::shifted_times(kClipSteps, kFirstTime, kShift), velocity));
  return graph;
}

ClipModel::ClipModel(nn::WeightSource& weights, const cosmos3::Config& config, const ClipTask& task,
                     const EngineOptions& options, const Progress& progress)
    : config_(config),
      task_(task),
      engine_([&] { return write_clip_graph(weights, config, task); }, for_weights(options, weights), progress) {}

ClipOutcome ClipModel::answer(const ClipRequest& request) {
  Executor& executor = engine_.executor();
  const bool is_cached = request.tokens == std::exchange(cached_tokens_, {});
  ClipOutcome outcome = answer(request, executor, [&](Entry entry) {
    if (entry != kText || !is_cached) executor.run(entry);
  });
  // A caption that saturated must say so each time.
  if (!outcome.saturated) cached_tokens_ = request.tokens;
  return outcome;
}

ClipOutcome ClipModel::answer(const ClipRequest& request, Executor& executor,
                              const std::function<void(Entry)>& run) const {
  check(request);
  const auto ports = [&](Entry entry) { return Ports{engine_.plan().entries[entry], executor}; };
  ClipOutcome outcome{.actions = std::vector<float>(request.noise.size())};
  const auto launch = [&](Entry entry) {
    if (!ports(entry).watch([&] { run(entry); }).empty()) outcome.saturated = true;
  };
  const std::array zero{int32_t{0}};
  const std::array count{static_cast<int32_t>(request.tokens.size())};

  std::vector<int32_t> places(request.tokens.size());
  std::iota(places.begin(), places.end(), 0);
  ports(kText).write("zero", zero);
  ports(kText).write("count", count);
  ports(kText).write("tokens", request.tokens);
  ports(kText).write("positions", places);
  launch(kText);

  ports(kEncode).write("zero", zero);
  ports(kEncode).write("pixels", request.pixels);
  launch(kEncode);

  const auto start = std::chrono::steady_clock::now();
  const ClipShape& shape = task_.shape;
  const std::vector<float> positions = cosmos3::positions(shape.frames, latents(shape.content_height),
                                                          latents(shape.content_width), request.fps, count[0], config_);
  ports(kDenoise).write("count", count);
  ports(kDenoise).write("noise", request.noise);
  ports(kDenoise).write("positions", positions);
  launch(kDenoise);
  ports(kDenoise).read("actions", std::span(outcome.actions));
  outcome.denoise_ms = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  if (!all_finite(outcome.actions)) {
    throw Error("the actions are not finite; the weights or the noise may be damaged, or need a wider --precision");
  }
  return outcome;
}

void ClipModel::check(const ClipRequest& request) const {
  const ClipShape& shape = task_.shape;
  if (std::ssize(request.pixels) != shape.frames * shape.height * shape.width * 3) {
    throw Error("the clip has {} values; expected [{}, {}, {}, 3]", request.pixels.size(), shape.frames, shape.height,
                shape.width);
  }
  if (std::ssize(request.noise) != (shape.frames - 1) * task_.domain.width) {
    throw Error("the noise has {} values; expected [{}, {}]", request.noise.size(), shape.frames - 1,
                task_.domain.width);
  }
  if (!(request.fps > 0) || std::isinf(request.fps))
    throw Error("the frame rate is {}; expected a number above 0", request.fps);
  if (request.tokens.empty() || std::ssize(request.tokens) > kMostCaptionTokens) {
    throw Error("the caption has {} tokens; expected at most {}. Shorten the prompt", request.tokens.size(),
                kMostCaptionTokens);
  }
  check_tokens(request.tokens, config_.vocabulary);
}

}  // namespace tachy
