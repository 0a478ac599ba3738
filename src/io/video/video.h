// A video's frames, one by one: from a file, a folder or memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace tachy::io {

// Over three days at 30 a second.
inline constexpr int64_t kMaxVideoFrames = 10'000'000;

struct Frames {
  int64_t count = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::span<const uint8_t> rgb;  // [count, height, width, 3]
};

struct Video {
  std::string name;
  int64_t frames = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::optional<double> fps;          // Only a file has one.
  std::vector<std::string> choices;   // What is done to it, such as turning it upright.
  std::vector<std::string> warnings;  // What is wrong with it, and stays so.
  // Call it `frames` times, for uint8 [height, width, 3]. Throws on reaching damage.
  std::function<HostTensor()> next;
};

// Through ffmpeg: upright, with square pixels, and evenly spaced at `fps` or else at its own rate.
Video open_video_file(const std::filesystem::path& path, std::optional<double> fps);
// Its image files, as `order_frames` has them.
Video open_frame_folder(const std::filesystem::path& folder);
// Without a copy, so the pixels must outlive it.
Video view_frames(const Frames& frames);

// A folder's image files, in the order of their names. Throws if there are none.
std::vector<std::filesystem::path> list_images(const std::filesystem::path& folder);

}  // namespace tachy::io
