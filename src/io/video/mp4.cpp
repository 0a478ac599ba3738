#include "io/video/mp4.h"

#include <array>
#include <sstream>

#include "core/error.h"
#include "io/process.h"

namespace tachy::io {

std::string encode_mp4(const Frames& frames, int64_t fps, const Soundtrack& sound) {
  const MemoryFile pixels(std::as_bytes(frames.rgb));
  const MemoryFile samples(std::as_bytes(sound.samples));
  const MemoryFile result;
  // Its progress is asked for only as a sign of life, since a process that stays silent is given up.
  std::istringstream words(
      fmt::format("ffmpeg -v error -nostdin -xerror -progress pipe:1 "
                  "-f rawvideo -pixel_format rgb24 -video_size {}x{} -framerate {} -i {} -f f32le -ar {} -ac {} -i {} "
                  "-vf scale=out_color_matrix=bt709:out_range=tv,format=yuv420p "
                  "-colorspace bt709 -color_primaries bt709 -color_trc bt709 -color_range tv "
                  "-c:v libx264 -crf 18 -c:a aac -b:a 192k -movflags +faststart -f mp4 -y {}",
                  frames.width, frames.height, fps, pixels.path(), sound.sample_rate, sound.channels, samples.path(),
                  result.path()));
  std::vector<std::string> arguments;
  for (std::string word; words >> word;) arguments.push_back(word);

  Process ffmpeg(std::move(arguments), "install it (`sudo apt-get install ffmpeg`), or write the frames to a .npy file",
                 std::array{&pixels, &samples, &result});
  std::array<uint8_t, 256> progress{};
  while (ffmpeg.read(progress) == progress.size()) continue;
  if (const std::string complaint = ffmpeg.complaint(); !complaint.empty()) {
    throw Error("ffmpeg cannot write an MP4 file with libx264 and aac: {}", complaint);
  }
  return result.contents();
}

void check_mp4_encoder() {
  constexpr int64_t kSide = 16;
  const std::vector<uint8_t> black(kSide * kSide * 3);
  const std::vector<float> silence(2048);
  encode_mp4({1, kSide, kSide, black}, 24, {32'000, 2, silence});
}

}  // namespace tachy::io
