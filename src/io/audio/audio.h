// Sound files.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tachy::io {

enum class AudioFormat : uint8_t { wav, flac };

// With 16 bits a sample. `samples` is [frames, channels], and what lies beyond -1 and 1 is clipped.
std::string encode_audio(std::span<const float> samples, int64_t channels, int64_t sample_rate, AudioFormat format);

}  // namespace tachy::io
