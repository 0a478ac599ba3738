#include "models/cosmos3/windows.h"

#include <algorithm>

#include "core/error.h"
#include "engine/checks.h"
#include "engine/sampling.h"
#include "models/cosmos3/fit.h"

namespace tachy::cosmos3 {
namespace {

constexpr int64_t kLongestChunk = 400;
constexpr double kLeastFps = 0.1;
constexpr double kMostFps = 1000;
constexpr double kDrivingFps = 10;
constexpr auto kDrivingPrompt = "You are an autonomous vehicle planning system.";

bool is_driving(const Settings& settings) { return settings.domain == "av"; }

void check_fps(double fps, std::string_view what) {
  if (fps >= kLeastFps && fps <= kMostFps) return;
  throw Error("{} is {:g}; expected an fps from {} to {}", what, fps, kLeastFps, kMostFps);
}

// Its `fps` is set.
io::Video open_video(const Settings& settings, const VideoRequest& request) {
  const std::optional<double> fps = !settings.fps && is_driving(settings) ? kDrivingFps : settings.fps;
  const auto* path = std::get_if<std::filesystem::path>(&request.video);
  if (std::error_code unreadable; path != nullptr && !is_directory(*path, unreadable)) {
    return io::open_video_file(*path, fps);
  }
  io::Video video =
      path != nullptr ? io::open_frame_folder(*path) : io::view_frames(std::get<io::Frames>(request.video));
  if (!fps)
    throw Error("{} has no frame rate of its own, and {} has no usual one; give the fps", video.name, settings.domain);
  video.fps = fps;
  if (!settings.fps) video.choices.push_back(fmt::format("{:g} fps as the frames' rate, which av expects", *fps));
  return video;
}

std::vector<float> noise_of(const VideoRequest& request, int64_t chunk, int64_t width) {
  const std::vector<float>& noise = request.noise;
  if (noise.empty()) return seeded_noise(request.seed, chunk * width);
  if (std::ssize(noise) != chunk * width) {
    throw Error("the noise has {} numbers; expected [{}, {}], for one window", noise.size(), chunk, width);
  }
  if (!all_finite(noise)) {
    throw Error("the noise holds NaN or infinity; expected draws from a standard normal");
  }
  return noise;
}

}  // namespace

void check_settings(const Settings& settings) {
  domain_named(settings.domain);
  if (settings.chunk < 1 || settings.chunk > kLongestChunk || settings.chunk % kLatentFrames != 0) {
    throw Error("the chunk is {0}; expected a multiple of {1} from {1} to {2}", settings.chunk, kLatentFrames,
                kLongestChunk);
  }
  if (settings.fps) check_fps(*settings.fps, "the frame rate");
  write_caption("", settings.viewpoint, window_shape(settings.chunk + 1, 480, 832, settings.resolution), kDrivingFps);
}

Windows::Windows(const CaptionTokenizer& tokenizer, const Settings& settings, const VideoRequest& request) {
  check_settings(settings);
  const Domain domain = domain_named(settings.domain);
  common_.noise = noise_of(request, settings.chunk, domain.width);
  video_ = open_video(settings, request);
  common_.fps = *video_.fps;
  check_fps(fps(), "the frame rate of " + video_.name);
  if (transitions() < 1) {
    throw Error("{} has one frame at {:g} fps; expected at least 2, as an action leads from one to the next",
                video_.name, fps());
  }
  task_ = {window_shape(settings.chunk + 1, video_.height, video_.width, settings.resolution), domain,
           settings.computed_steps};
  const std::string prompt = request.prompt.value_or(is_driving(settings) ? kDrivingPrompt : "");
  common_.tokens = tokenizer.encode(write_caption(prompt, settings.viewpoint, task_.shape, fps()));

  std::vector<std::string>& warnings = video_.warnings;
  if (is_driving(settings) && fps() != kDrivingFps) {
    warnings.push_back(fmt::format("av expects {:g} fps, and runs at {:g}", kDrivingFps, fps()));
  }
  if (const int64_t rest = transitions() % settings.chunk; rest > 0) {
    video_.choices.push_back(fmt::format("{} copies of the last frame to fill its window; their actions are left out",
                                         settings.chunk - rest));
  }
}

bool Windows::next(Window& request) {
  if (frames_read_ == video_.frames) return false;
  const WindowShape& shape = task_.shape;
  const int64_t first = frames_read_ == 0 ? 0 : 1;
  const int64_t count = std::min(shape.frames - first, video_.frames - frames_read_);
  fit_frames(video_, first, count, shape, request.pixels);
  frames_read_ += count;
  std::ranges::copy(common_.pixels, request.pixels.begin());
  common_.pixels.assign(request.pixels.end() - shape.height * shape.width * 3, request.pixels.end());
  request.tokens = common_.tokens;
  request.fps = common_.fps;
  request.noise = common_.noise;
  return true;
}

}  // namespace tachy::cosmos3
