// Writing a video with sound, through ffmpeg.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "io/video/video.h"

namespace tachy::io {

struct Soundtrack {
  int64_t sample_rate = 0;
  int64_t channels = 0;
  std::span<const float> samples;  // [count, channels]
};

// The contents of a file that common players take: H.264 in 4:2:0 with BT.709's colours, and AAC. The sides are even.
std::string encode_mp4(const Frames& frames, int64_t fps, const Soundtrack& sound);
// Throws if ffmpeg is missing, or lacks those encoders.
void check_mp4_encoder();

}  // namespace tachy::io
