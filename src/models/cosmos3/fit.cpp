#include "models/cosmos3/fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "core/error.h"
#include "io/image/resize.h"

namespace tachy::cosmos3 {
namespace {

constexpr int64_t kMostThreads = 16;
constexpr int64_t kGrain = kLatentPixels;

struct Size {
  int64_t height = 0;
  int64_t width = 0;

  [[nodiscard]] double aspect() const { return static_cast<double>(height) / static_cast<double>(width); }
  [[nodiscard]] Size in_grains() const { return {height / kGrain * kGrain, width / kGrain * kGrain}; }
  bool operator==(const Size&) const = default;
};

// Of two that are as near, the first wins.
const std::map<int64_t, std::array<Size, 5>> kCanvases{
    {256, {{{256, 256}, {256, 320}, {320, 256}, {192, 320}, {320, 192}}}},
    {480, {{{640, 640}, {544, 736}, {736, 544}, {480, 832}, {832, 480}}}},
    {704, {{{960, 960}, {832, 1088}, {1088, 832}, {704, 1280}, {1280, 704}}}},
    {720, {{{960, 960}, {832, 1104}, {1104, 832}, {720, 1280}, {1280, 720}}}},
};

// Puts the levels at the canvas's top left, from -1 to 1, and pads them.
template <class Level>
void paint(const Level* levels, const WindowShape& shape, float* canvas) {
  const int64_t height = shape.content_height;
  const int64_t width = shape.content_width;
  const bool reflects = shape.height < 2 * height && shape.width < 2 * width;
  const auto source_of = [&](int64_t at, int64_t size) { return reflects ? 2 * (size - 1) - at : size - 1; };
  const int64_t pitch = 3 * shape.width;
  for (int64_t y = 0; y < height; ++y) {
    const Level* from = levels + y * 3 * width;
    float* row = canvas + y * pitch;
#pragma omp simd
    for (int64_t i = 0; i < 3 * width; ++i) row[i] = 2 * (static_cast<float>(from[i]) / 255) - 1;
    for (int64_t x = width; x < shape.width; ++x) std::copy_n(row + 3 * source_of(x, width), 3, row + 3 * x);
  }
  for (int64_t y = height; y < shape.height; ++y) {
    std::copy_n(canvas + source_of(y, height) * pitch, pitch, canvas + y * pitch);
  }
}

void fit_frame(const HostTensor& frame, const WindowShape& shape, float* canvas) {
  const Size given{frame.shape[0], frame.shape[1]};
  const Size size = given.in_grains();
  std::span<const uint8_t> rgb = frame.as<uint8_t>();
  io::Image scaled;
  if (size != given) {
    scaled = io::resize_levels(io::Filter::bilinear, rgb, given.height, given.width, size.height, size.width);
    rgb = scaled.rgb;
  }
  if (size == Size{shape.content_height, shape.content_width}) return paint(rgb.data(), shape, canvas);
  paint(io::resize_floats(io::Filter::bicubic, rgb, size.height, size.width, shape.content_height, shape.content_width)
            .data(),
        shape, canvas);
}

}  // namespace

WindowShape window_shape(int64_t frames, int64_t height, int64_t width, int64_t tier) {
  if (!kCanvases.contains(tier)) throw Error("the resolution is {}; expected 256, 480, 704 or 720", tier);
  const auto too_thin = [&] {
    return Error("the frames are {}x{}; expected at least {} pixels each way, also when scaled to resolution {}", width,
                 height, kGrain, tier);
  };
  if (std::min(height, width) < kGrain) throw too_thin();
  const Size size = Size{height, width}.in_grains();
  const Size canvas =
      std::ranges::min(kCanvases.at(tier), {}, [&](Size each) { return std::abs(each.aspect() - size.aspect()); });
  const double scale = std::min({static_cast<double>(canvas.height) / static_cast<double>(size.height),
                                 static_cast<double>(canvas.width) / static_cast<double>(size.width), 1.0});
  const auto scaled = [&](int64_t side) { return std::lround(scale * static_cast<double>(side)); };
  if (std::min(scaled(size.height), scaled(size.width)) < kGrain) throw too_thin();
  return {frames, canvas.height, canvas.width, scaled(size.height), scaled(size.width)};
}

void fit_frames(io::Video& video, int64_t first, int64_t count, const WindowShape& shape, std::vector<float>& pixels) {
  const int64_t frame_size = shape.height * shape.width * 3;
  pixels.resize(shape.frames * frame_size);
  const int64_t end = first + count;

  // Threads take turns at the video, so that it is decoded while they fit, and few of its frames are in memory.
  std::mutex turn;
  int64_t next = first;
  const auto work = [&] {
    for (std::unique_lock lock(turn); next < end; lock.lock()) {
      const int64_t at = std::exchange(next, end);  // If the video throws, the others stop.
      const HostTensor frame = video.next();
      next = at + 1;
      lock.unlock();
      fit_frame(frame, shape, &pixels[at * frame_size]);
    }
  };
  std::vector<std::future<void>> threads(std::clamp<int64_t>(std::thread::hardware_concurrency(), 1, kMostThreads));
  for (auto& thread : threads) thread = std::async(std::launch::async, work);
  for (auto& thread : threads) thread.get();

  for (int64_t at = end; at < shape.frames; ++at) {
    std::copy_n(&pixels[(end - 1) * frame_size], frame_size, &pixels[at * frame_size]);
  }
}

WindowShape fit_window(const io::Frames& frames, int64_t tier, std::vector<float>& pixels) {
  io::Video video = io::view_frames(frames);
  const WindowShape shape = window_shape(video.frames, video.height, video.width, tier);
  fit_frames(video, 0, video.frames, shape, pixels);
  return shape;
}

}  // namespace tachy::cosmos3
