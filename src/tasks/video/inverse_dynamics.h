// Inverse dynamics from end to end: a video in, an action between each two of its frames out.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "models/cosmos3/windows.h"

namespace tachy {

// The task of a `Progress` that may throw to end a video. A load reports others, from any thread.
inline constexpr std::string_view kInferring = "Inferring actions";

struct VideoOutcome {
  std::vector<float> actions;  // [transitions, the domain's width]
  double fps = 0;              // Action i leads from i / fps to (i + 1) / fps seconds into the video.
  std::vector<std::string> choices;
  std::vector<std::string> warnings;
};

// One thread uses it at a time. After an error that is no DeviceError, it takes the next video as usual.
class VideoActions {
 public:
  // `model` is a diffusers folder, or the id of one in the hub's cache. It is checked here, but loaded only by the
  // first video, and again by one of another shape than the last.
  VideoActions(const std::string& model, VideoTask task, EngineOptions options);

  VideoOutcome infer(const VideoRequest& request, const Progress& progress);

  // The same in two halves, so that a caller can tell a bad video, and show what is done to it, before weights load.
  [[nodiscard]] ClipWindows open(const VideoRequest& request) const { return {tokenizer_, task_, request}; }
  VideoOutcome infer(ClipWindows& windows, const Progress& progress);

  [[nodiscard]] const VideoTask& task() const { return task_; }
  [[nodiscard]] cosmos3::Domain domain() const { return cosmos3::domain_named(task_.domain); }

 private:
  VideoTask task_;
  EngineOptions options_;
  std::filesystem::path folder_;
  CaptionTokenizer tokenizer_;
  std::optional<ClipModel> model_;
  std::array<ClipRequest, 2> requests_;  // One is filled while the other runs.
};

}  // namespace tachy
