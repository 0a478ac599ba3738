// Inverse dynamics: a video in, an action between each two of its frames out.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <span>
#include "engine/model.h"
#include "io/video/video.h"

namespace tachy {

// The task of a `Progress` that may throw to end a video. A load reports others, from any thread.
inline constexpr std::string_view kInferring = "Inferring actions";

struct VideoRequest {
  std::variant<std::filesystem::path, io::Frames> video;  // A path is a file's, or a folder's of frames.
  std::optional<std::string> prompt;
  uint64_t seed = 0;
  std::vector<float> noise;  // [chunk, width], in place of the seed's. Every window starts from the same.
};

// What a family of such models derives from. A video that is fitted to another size than the last loads it again.
class VideoModel : public Model {
 public:
  struct ActionSpace {
    int64_t chunk = 0;  // Actions in a window.
    int64_t width = 0;
    bool is_path = false;                   // Whether they are relative poses that compose to a camera's path,
    std::optional<double> units_per_metre;  // and the scale of that, if it is known.
  };
  struct Actions {
    std::vector<float> values;  // [transitions, width]
    double fps = 0;             // Action i leads from i / fps to (i + 1) / fps seconds into the video.
  };

  using Model::Model;

  Result run(Fields request, Runner& runner) final;

 private:
  [[nodiscard]] virtual ActionSpace action_space() const = 0;
  // Tells the runner's reporter what it is "using", such as resampling, before any weights load.
  virtual Actions infer(const VideoRequest& request, Runner& runner) = 0;
};

namespace video {
extern const Task kTask;
}

// As SVG, the path of a camera whose actions are relative poses, seen from above. Without a scale, lengths are in the
// actions' own units.
std::string plot_path(std::span<const float> actions, std::optional<double> units_per_metre, double fps);

}  // namespace tachy
