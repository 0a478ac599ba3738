// A video as the requests of a clip model, one for each window. Neighbours share a frame.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "io/video/video.h"
#include "models/cosmos3/caption.h"
#include "models/cosmos3/network.h"

namespace tachy {

// What all the videos of a data set share.
struct VideoTask {
  std::string domain = "av";
  std::string viewpoint = "ego_view";
  int64_t chunk = 60;        // Actions in a window.
  int64_t resolution = 480;  // The tier.
  // A file is resampled to it, and other frames are taken to be at it. By default 10 for av, and else a file's own.
  std::optional<double> fps;
  std::vector<int64_t> computed_steps;  // As `computed_steps_named` gives them; empty for all.
  bool allow_clipping = false;          // Or else a value past its calibrated range fails the video.
};

// Throws, naming it, for whatever no video could run with.
void check_task(const VideoTask& task);

struct VideoRequest {
  std::variant<std::filesystem::path, io::Frames> video;  // A path is a file's, or a folder's of frames.
  std::optional<std::string> prompt;                      // By default NVIDIA's for av, and else none.
  uint64_t seed = 0;
  std::vector<float> noise;  // [chunk, the domain's width], in place of the seed's. Every window starts from the same.
};

class ClipWindows {
 public:
  // Throws for every mistake but damage that only decoding finds. Frames in memory must outlive it.
  ClipWindows(const CaptionTokenizer& tokenizer, const VideoTask& task, const VideoRequest& request);

  // Writes the next window over `request`, whose memory it uses again. False after the last, which repeats the video's
  // last frame until it is full.
  bool next(ClipRequest& request);

  [[nodiscard]] const ClipTask& task() const { return task_; }
  [[nodiscard]] int64_t count() const { return ceil_div(transitions(), task_.shape.frames - 1); }
  // Between the video's frames. Any further actions of the last window mean nothing.
  [[nodiscard]] int64_t transitions() const { return video_.frames - 1; }
  [[nodiscard]] double fps() const { return common_.fps; }
  // What is done to the video, such as resampling.
  [[nodiscard]] const std::vector<std::string>& choices() const { return video_.choices; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return video_.warnings; }

 private:
  io::Video video_;
  ClipTask task_;
  ClipRequest common_;  // Its pixels are the frame that the next window starts with.
  int64_t frames_read_ = 0;
};

}  // namespace tachy
