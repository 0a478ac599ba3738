#include "tasks/video/inverse_dynamics.h"

#include <future>

#include "core/error.h"
#include "engine/ports.h"
#include "io/hub.h"
#include "models/cosmos3/checkpoint.h"
#include "runtime/model_kind.h"

namespace tachy {
namespace {

std::filesystem::path checked_folder(const std::string& model, const VideoTask& task) {
  check_task(task);
  std::filesystem::path folder = io::require_model(model);
  refuse_other_kinds(folder, ModelKind::video);
  const cosmos3::Checkpoint checked(folder);
  return folder;
}

}  // namespace

VideoActions::VideoActions(const std::string& model, VideoTask task, EngineOptions options)
    : task_(std::move(task)),
      options_(std::move(options)),
      folder_(checked_folder(model, task_)),
      tokenizer_(folder_) {}

VideoOutcome VideoActions::infer(const VideoRequest& request, const Progress& progress) {
  ClipWindows windows = open(request);
  return infer(windows, progress);
}

VideoOutcome VideoActions::infer(ClipWindows& windows, const Progress& progress) {
  VideoOutcome outcome{.fps = windows.fps(), .choices = windows.choices(), .warnings = windows.warnings()};
  if (const int64_t computed = std::ssize(task_.computed_steps); computed > 0 && computed < kClipSteps) {
    outcome.warnings.push_back(fmt::format(
        "computing {} of {} steps is an approximation, whose error `tachy check` measures", computed, kClipSteps));
  }
  windows.next(requests_[0]);  // A video that cannot be decoded fails before weights load.
  if (!model_ || model_->task() != windows.task()) {
    model_.reset();
    cosmos3::Checkpoint checkpoint(folder_);
    model_.emplace(checkpoint, checkpoint.config(), windows.task(), options_, progress);
  }

  bool saturated = false;
  for (int64_t window = 0; window < windows.count(); ++window) {
    progress(kInferring, window, windows.count());
    auto ahead = std::async(std::launch::async, [&] { windows.next(requests_[(window + 1) % 2]); });
    const ClipOutcome clip = model_->answer(requests_[window % 2]);
    ahead.get();
    outcome.actions.insert(outcome.actions.end(), clip.actions.begin(), clip.actions.end());
    if (clip.saturated && !task_.allow_clipping) {
      throw Error("in window {}, {}. To accept that, pass --allow-clipping, or allow_clipping to a library", window + 1,
                  kClipped);
    }
    saturated = saturated || clip.saturated;
  }
  if (saturated) outcome.warnings.emplace_back(kClipped);
  progress(kInferring, windows.count(), windows.count());
  outcome.actions.resize(windows.transitions() * domain().width);
  return outcome;
}

}  // namespace tachy
