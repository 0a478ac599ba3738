// What ffprobe finds in a video file without decoding it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/error.h"
#include "io/process.h"

namespace tachy::io {

struct VideoProbe {
  int64_t height = 0;  // These two as stored.
  int64_t width = 0;
  double pixel_aspect = 1;  // Width over height.
  int64_t rotation = 0;     // That makes it upright: clockwise, from 0 to 359 degrees.
  bool is_interlaced = false;
  std::string hdr;  // Its kind, such as "HLG", or empty.
  // What has ffmpeg take reserved values in its colour tags as unspecified: options of the input, and a filter.
  std::vector<std::string> tag_options;
  std::string tag_filter;
  bool records_length = false;  // Or else nothing shows a cut between two frames.
  double fps = 0;
  bool is_even = false;
  std::vector<double> times;  // Of each frame since the first, in units of 1 / fps; whole numbers if it is even.
};

// Of the first video stream. Throws unless it has two frames, and all that the container promises.
VideoProbe probe_video(const std::filesystem::path& path);

// ffprobe or ffmpeg, which may open that one file and nothing else. Options of the input go before it.
Process run_on_video(const std::string& program, const std::vector<std::string>& before,
                     const std::filesystem::path& path, const std::vector<std::string>& after);

// `reason` may be a complaint of theirs.
Error damaged_video(const std::filesystem::path& path, std::string_view reason);

}  // namespace tachy::io
