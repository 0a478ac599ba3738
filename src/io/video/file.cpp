// ffmpeg only decodes. Which frame stands for which moment is decided here, so a frame that it drops is missed.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/image/image.h"
#include "io/video/probe.h"
#include "io/video/video.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

// How often each frame is the nearest to a moment, of `density` moments in a unit of time.
std::vector<int64_t> count_uses(const std::vector<double>& times, double density) {
  std::vector<int64_t> uses(times.size());
  int64_t moments = 0;
  for (size_t i = 0; i < times.size(); ++i) {
    const double until = i + 1 < times.size() ? (times[i] + times[i + 1]) / 2 : times[i] + 0.5;
    uses[i] = static_cast<int64_t>(std::ceil(until * density)) - moments;
    moments += uses[i];
  }
  return uses;
}

std::vector<std::string> input_options(const VideoProbe& probe) {
  std::vector<std::string> options = probe.tag_options;
  options.insert(options.end(), {"-nostdin", "-xerror", "-reinit_filter", "0"});
  return options;
}

class Decoder {
 public:
  // Of each frame that `filter` passes, `uses` says how often to give it.
  Decoder(const fs::path& path, const VideoProbe& probe, const std::string& filter, Shape shape,
          std::vector<int64_t> uses)
      : path_(path),
        // Numbering the frames as seconds keeps every version of ffmpeg from adding or dropping any.
        ffmpeg_(run_on_video("ffmpeg", input_options(probe), path,
                             {"-map", "0:V:0", "-vf", fmt::format("{},{},settb=1,setpts=N", probe.tag_filter, filter),
                              "-r", "1", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"})),
        frame_{DType::u8, std::move(shape)},
        uses_(std::move(uses)),
        left_(std::reduce(uses_.begin(), uses_.end())) {}

  HostTensor next() {
    while (read_ == 0 || uses_[read_ - 1] == 0) decode();
    --uses_[read_ - 1];
    HostTensor frame = frame_;
    if (--left_ == 0) finish();
    return frame;
  }

 private:
  void decode() {
    std::vector<uint8_t> rgb(frame_.bytes());
    const bool is_whole = ffmpeg_.read(rgb) == rgb.size();
    check(is_whole, "fewer");
    frame_ = HostTensor::from(DType::u8, frame_.shape, std::move(rgb));
    ++read_;
  }

  void finish() {
    while (read_ < uses_.size()) decode();
    uint8_t more = 0;
    check(ffmpeg_.read({&more, 1}) == 0, "more");
  }

  void check(bool as_listed, std::string_view otherwise) const {
    if (const std::string complaint = ffmpeg_.complaint(); !complaint.empty()) throw damaged_video(path_, complaint);
    if (!as_listed) throw damaged_video(path_, fmt::format("it decodes to {} frames than it lists", otherwise));
  }

  fs::path path_;
  Process ffmpeg_;
  HostTensor frame_;
  std::vector<int64_t> uses_;
  int64_t left_;
  size_t read_ = 0;
};

void set_size(const VideoProbe& probe, Video& video) {
  const double width = std::max(std::round(static_cast<double>(probe.width) * probe.pixel_aspect), 1.0);
  if (width * static_cast<double>(probe.height) > kMaxImagePixels) {
    throw Error("{} is {}x{}; expected at most {} pixels. Scale it down", video.name, width, probe.height,
                kMaxImagePixels);
  }
  video.height = probe.height;
  video.width = static_cast<int64_t>(width);
  if (video.width != probe.width) {
    video.choices.push_back(fmt::format("square pixels: the video's width goes from {} to {}", probe.width, width));
  }
  if (probe.rotation % 180 == 90) std::swap(video.height, video.width);
  if (probe.rotation != 0) {
    video.choices.push_back(fmt::format("the video turned {} degrees clockwise, as its metadata asks", probe.rotation));
  }
}

}  // namespace

Video open_video_file(const fs::path& path, std::optional<double> fps) {
  const VideoProbe probe = probe_video(path);
  if (!probe.hdr.empty()) {
    throw Error(
        "{} is HDR ({}), whose colours would be misread. Export it as SDR, or tone-map PQ or HLG with `ffmpeg -i FILE "
        "-vf zscale=t=linear,tonemap=hable,zscale=p=bt709:t=bt709:m=bt709,format=yuv420p NEW.mp4`",
        path.string(), probe.hdr);
  }
  Video video{.name = path, .fps = fps.value_or(probe.fps)};
  set_size(probe, video);
  const auto warn = [&](std::string_view text) { video.warnings.push_back(fmt::format("{} {}", video.name, text)); };
  if (probe.is_interlaced) warn("is interlaced, and is used so; ffmpeg's bwdif filter mends that");
  if (!probe.records_length) warn("is in a container that does not show whether its end is missing");

  const double density = *video.fps / probe.fps;
  if ((probe.times.back() + 0.5) * density > kMaxVideoFrames) {
    throw Error("{} has over {} frames at {:g} fps; cut it into parts", video.name, kMaxVideoFrames, *video.fps);
  }
  std::vector<int64_t> uses = count_uses(probe.times, density);
  video.frames = std::reduce(uses.begin(), uses.end());
  if (!probe.is_even || density != 1) {
    video.choices.push_back(fmt::format("the nearest frames at {:g} fps, of the video's {}{:g}", *video.fps,
                                        probe.is_even ? "" : "varying rate of about ", probe.fps));
  }
  if (const int64_t copies = video.frames - std::ssize(uses) + std::ranges::count(uses, 0); copies > 0) {
    warn(fmt::format("has too few frames for {:g} fps: {} of {} are repeats, which show no motion", *video.fps, copies,
                     video.frames));
  }

  std::string filter = fmt::format("scale={}:{}", video.width, video.height);
  if (probe.is_even && density < 1) {
    // The arithmetic of `count_uses`, so that unused frames are neither converted nor sent.
    filter = fmt::format("select='gt(ceil((n+0.5)*{0}),ceil((n-0.5)*{0}))',{1}", density, filter);
    std::erase(uses, 0);
  }
  const auto decoder =
      std::make_shared<Decoder>(path, probe, filter, Shape{video.height, video.width, 3}, std::move(uses));
  video.next = [decoder] { return decoder->next(); };
  return video;
}

}  // namespace tachy::io
