// Cosmos3's inverse dynamics in its own terms: a fitted window, token ids and noise in, an action between each two
// frames out.
#pragma once

#include <vector>

#include "engine/runner.h"
#include "engine/sampling.h"
#include "models/cosmos3/config.h"

namespace tachy::cosmos3 {

inline constexpr int64_t kSteps = 30;
inline constexpr int64_t kMostCaptionTokens = 512;

struct WindowShape {
  int64_t frames = 61;   // One more than a multiple of 4.
  int64_t height = 480;  // These two of the canvas, in multiples of 16.
  int64_t width = 832;
  int64_t content_height = height;  // What the image covers of it, from the top left.
  int64_t content_width = width;

  bool operator==(const WindowShape&) const = default;
};

// All that a model is compiled for.
struct WindowTask {
  WindowShape shape;
  Domain domain;
  std::vector<int64_t> computed_steps;  // As `computed_steps_named` gives them; empty for all.
};

struct Window {
  std::vector<float> pixels;  // [frames, height, width, 3], about -1 to 1.
  std::vector<int32_t> tokens;
  double fps = 10;
  std::vector<float> noise;  // [frames - 1, the domain's width]
};

// Three entry points, which pass their results on in state: the caption's, the window's, and all the sampler's steps.
enum Entry : size_t { kText, kEncode, kDenoise };
Graph write_graph(nn::WeightSource& weights, const Config& config, const WindowTask& task);
// The weights and the config must outlive it.
Blueprint blueprint_of(nn::WeightSource& weights, const Config& config, const WindowTask& task);

struct WindowOutcome {
  std::vector<float> actions;  // Finite, and shaped as the noise.
  bool saturated = false;      // Whether a static scale was too small.
  double denoise_ms = 0;
};

enum class Captions : uint8_t { reuse, read_again };

// The runner has loaded the graph. To `reuse`, the text tower runs only if the tokens are not the last window's.
WindowOutcome infer_window(const Window& window, const WindowShape& shape, const Config& config, Captions captions,
                           Runner& runner);

}  // namespace tachy::cosmos3
