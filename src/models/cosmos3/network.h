// Cosmos3's inverse dynamics in its own terms: a fitted clip, token ids and noise in, an action between each two
// frames out.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/computed_steps.h"
#include "engine/engine.h"
#include "models/cosmos3/config.h"

namespace tachy {

inline constexpr int64_t kClipSteps = 30;
inline constexpr int64_t kMostCaptionTokens = 512;

struct ClipShape {
  int64_t frames = 61;   // One more than a multiple of 4.
  int64_t height = 480;  // These two of the canvas, in multiples of 16.
  int64_t width = 832;
  int64_t content_height = height;  // What the picture covers of it, from the top left.
  int64_t content_width = width;

  bool operator==(const ClipShape&) const = default;
};

// All that a model is compiled for.
struct ClipTask {
  ClipShape shape;
  cosmos3::Domain domain;
  std::vector<int64_t> computed_steps;  // As `computed_steps_named` gives them; empty for all.

  bool operator==(const ClipTask&) const = default;
};

struct ClipRequest {
  std::vector<float> pixels;  // [frames, height, width, 3], about -1 to 1.
  std::vector<int32_t> tokens;
  double fps = 10;
  std::vector<float> noise;  // [frames - 1, the domain's width]
};

struct ClipOutcome {
  std::vector<float> actions;  // Finite, and shaped as the noise.
  bool saturated = false;      // Whether a static scale was too small.
  double denoise_ms = 0;
};

// Three entry points, which pass their results on in state: the caption's, the clip's, and all the sampler's steps.
Graph write_clip_graph(nn::WeightSource& weights, const cosmos3::Config& config, const ClipTask& task);

// Everything is compiled, captured and allocated when it is made. One thread uses it at a time.
class ClipModel {
 public:
  enum Entry : size_t { kText, kEncode, kDenoise };

  ClipModel(nn::WeightSource& weights, const cosmos3::Config& config, const ClipTask& task,
            const EngineOptions& options, const Progress& progress);

  // The text tower runs only if the tokens are not the last request's.
  ClipOutcome answer(const ClipRequest& request);

  // For tools. Runs all three entry points, each through `run` once its inputs are written.
  ClipOutcome answer(const ClipRequest& request, Executor& executor, const std::function<void(Entry)>& run) const;

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] const ClipTask& task() const { return task_; }

 private:
  void check(const ClipRequest& request) const;

  cosmos3::Config config_;
  ClipTask task_;
  Engine engine_;
  std::vector<int32_t> cached_tokens_;
};

}  // namespace tachy
