// FLUX in its own terms: token ids, noise and its levels in, a picture out.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "models/flux/config.h"
#include "models/flux/prompt.h"
#include "tasks/image/generator.h"

namespace tachy {

// All that a model is compiled for.
struct PictureTask {
  PictureSize size;
  int64_t tile = 0;  // See `PictureTiles`.

  [[nodiscard]] int64_t down() const { return size.height / flux::kTokenPixels; }
  [[nodiscard]] int64_t across() const { return size.width / flux::kTokenPixels; }
};

struct Drawing {
  // The prompt. A model that `contrasts` may have a second, which guidance steers away from.
  std::vector<PromptInputs> prompts;
  std::vector<float> levels;  // Of the noise at each step. Each velocity is followed to the next, and the last to 0.
  double guidance = 1;
  std::vector<float> latents;  // [down, across, token_width]
};

// Its entry points are `PictureModel::Entry`.
Graph write_picture_graph(nn::WeightSource& weights, const flux::Config& config, const PictureTask& task);

// T5 stays in bf16 unless an override says otherwise: its unscaled scores and its outliers do not survive eight bits.
EngineOptions for_pictures(EngineOptions options, const flux::Config& config);

// Everything is compiled, captured and allocated when it is made. One thread uses it at a time.
class PictureModel {
 public:
  // After these, there is a decoder for each size of tile.
  enum Entry : size_t { kText, kModulate, kStep, kUnpack };
  using Run = std::function<void(size_t entry)>;

  PictureModel(nn::WeightSource& weights, const flux::Config& config, const PictureTask& task,
               const EngineOptions& options, const Progress& progress);

  [[nodiscard]] io::Image draw(const Drawing& drawing, const Progress& progress) const;
  // For tools. Runs each entry point through `run`, once its inputs are written.
  io::Image draw(const Drawing& drawing, Executor& executor, const Run& run, const Progress& progress) const;

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] const PictureTask& task() const { return task_; }

 private:
  flux::Config config_;
  PictureTask task_;
  Engine engine_;
};

}  // namespace tachy
