#include "cli/clip_workload.h"

#include <algorithm>

#include "cli/terminal.h"
#include "cli/workload.h"
#include "core/error.h"
#include "engine/noise.h"
#include "io/hub.h"
#include "models/cosmos3/checkpoint.h"
#include "models/cosmos3/fit.h"
#include "models/cosmos3/windows.h"
#include "runtime/model_kind.h"

namespace tachy::cli {
namespace {

constexpr auto kRandomModel = "cosmos3-edge";
constexpr int64_t kUsualTokens = 125;  // Those of NVIDIA's caption for driving.

}  // namespace

bool is_clip_workload(const std::string& name) {
  if (name == kRandomModel) return true;
  const std::optional<std::filesystem::path> folder = io::find_model(name);
  return folder && kind_of(*folder) == ModelKind::video;
}

ClipWorkload::ClipWorkload(const WorkloadArguments& arguments) : tier_(arguments.resolution) {
  if (arguments.model == kRandomModel) {
    config.depth = arguments.layers.value_or(config.depth);
    weights = std::make_unique<nn::RandomWeights>(1, 1);
  } else {
    if (arguments.layers) throw Error("--layers is for random weights, and {} is a checkpoint", arguments.model);
    auto checkpoint = std::make_unique<cosmos3::Checkpoint>(io::require_model(arguments.model));
    config = checkpoint->config();
    weights = std::move(checkpoint);
  }
  VideoTask video{.resolution = tier_};
  video.chunk = arguments.chunk.value_or(video.chunk);
  if (arguments.compute_steps) video.computed_steps = computed_steps_named(*arguments.compute_steps, kClipSteps);
  check_task(video);
  std::tie(width_, height_) = frame_size(arguments.frame.value_or("832x480"));
  task = {clip_shape(video.chunk + 1, height_, width_, tier_), cosmos3::domain_named(video.domain),
          video.computed_steps};
  request_.tokens.resize(arguments.tokens.value_or(kUsualTokens));
}

ClipModel ClipWorkload::load(const EngineOptions& options) const {
  return {*weights, config, task, options, show_progress};
}

const ClipRequest& ClipWorkload::request() {
  const int64_t count = task.shape.frames;
  if (frames_.empty()) {
    frames_.resize(count * height_ * width_ * 3);
    std::ranges::generate(frames_, [&] { return static_cast<uint8_t>(random_()); });
  }
  fit_clip({count, height_, width_, frames_}, tier_, request_.pixels);
  std::ranges::generate(request_.tokens, [&] { return static_cast<int32_t>(random_() % config.vocabulary); });
  request_.noise = seeded_noise(random_(), (count - 1) * task.domain.width);
  return request_;
}

}  // namespace tachy::cli
