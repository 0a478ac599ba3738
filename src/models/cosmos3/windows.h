// A video as windows of a fixed number of frames. Neighbours share a frame.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/cosmos3/caption.h"
#include "models/cosmos3/network.h"
#include "tasks/video/inverse_dynamics.h"

namespace tachy::cosmos3 {

// What all the videos of a data set share.
struct Settings {
  std::string domain = "av";
  std::string viewpoint = "ego_view";
  int64_t chunk = 60;        // Actions in a window.
  int64_t resolution = 480;  // The tier.
  // A file is resampled to it, and other frames are taken to be at it. By default 10 for av, and else a file's own.
  std::optional<double> fps;
  std::vector<int64_t> computed_steps;  // As `computed_steps_named` gives them; empty for all.
};

// Throws, naming it, for whatever no video could run with.
void check_settings(const Settings& settings);

// Without a prompt, av has NVIDIA's.
class Windows {
 public:
  // Throws for every mistake but damage that only decoding finds. Frames in memory must outlive it.
  Windows(const CaptionTokenizer& tokenizer, const Settings& settings, const VideoRequest& request);

  // Writes the next window over `request`, whose memory it uses again. False after the last, which repeats the video's
  // last frame until it is full.
  bool next(Window& request);

  [[nodiscard]] const WindowTask& task() const { return task_; }
  [[nodiscard]] int64_t count() const { return ceil_div(transitions(), task_.shape.frames - 1); }
  // Between the video's frames. Any further actions of the last window mean nothing.
  [[nodiscard]] int64_t transitions() const { return video_.frames - 1; }
  [[nodiscard]] double fps() const { return common_.fps; }
  // What is done to the video, such as resampling.
  [[nodiscard]] const std::vector<std::string>& choices() const { return video_.choices; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return video_.warnings; }

 private:
  io::Video video_;
  WindowTask task_;
  Window common_;  // Its pixels are the frame that the next window starts with.
  int64_t frames_read_ = 0;
};

}  // namespace tachy::cosmos3
