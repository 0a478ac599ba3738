#include "io/audio/audio.h"

#include <sndfile.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

#include "core/error.h"

namespace tachy::io {
namespace {

// What libsndfile writes into, so that the caller can put the file in place whole.
struct MemoryFile {
  std::string bytes;
  sf_count_t position = 0;

  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).position; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    return of(self).position = offset + (whence == SEEK_CUR ? tell(self) : whence == SEEK_END ? length(self) : 0);
  }
  static sf_count_t write(const void* data, sf_count_t count, void* self) {
    auto& [bytes, position] = of(self);
    bytes.resize(std::max(length(self), position + count));
    std::copy_n(static_cast<const char*>(data), count, bytes.begin() + position);
    position += count;
    return count;
  }
};

}  // namespace

std::string encode_audio(std::span<const float> samples, int64_t channels, int64_t sample_rate, AudioFormat format) {
  // libsndfile's own conversion rounds down when it clips.
  std::vector<int16_t> levels(samples.size());
  std::ranges::transform(samples, levels.begin(), [](float sample) {
    return static_cast<int16_t>(std::lrint(std::clamp(sample * 32768, -32768.0F, 32767.0F)));
  });
  MemoryFile memory;
  SF_VIRTUAL_IO calls{MemoryFile::length, MemoryFile::seek, nullptr, MemoryFile::write, MemoryFile::tell};
  SF_INFO info{.samplerate = static_cast<int>(sample_rate),
               .channels = static_cast<int>(channels),
               .format = (format == AudioFormat::wav ? SF_FORMAT_WAV : SF_FORMAT_FLAC) | SF_FORMAT_PCM_16};
  SNDFILE* file = sf_open_virtual(&calls, SFM_WRITE, &info, &memory);
  const bool is_written =
      file != nullptr && sf_write_short(file, levels.data(), std::ssize(levels)) == std::ssize(levels);
  const std::string reason = sf_strerror(file);
  if (file == nullptr || sf_close(file) != 0 || !is_written) {
    throw Error("cannot encode {} channels at {} Hz: {}", channels, sample_rate, reason);
  }
  return std::move(memory.bytes);
}

}  // namespace tachy::io
