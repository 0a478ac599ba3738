// What ffprobe says of a video. The ffprobe of seeds.py says the input.
#include "io/video/probe.h"

#include <algorithm>
#include <cmath>

#include "fuzz/fuzz.h"

void tachy::fuzz::read(std::string_view input) {
  setenv("PATH", (workspace() / "bin").c_str(), 1);
  const io::VideoProbe probe = io::probe_video(write(workspace() / "video", input));
  require(probe.height > 0 && probe.width > 0 && probe.fps > 0 && probe.rotation >= 0 && probe.rotation < 360);
  require(probe.times.size() >= 2 && std::ranges::is_sorted(probe.times) && std::isfinite(probe.times.back()));
}
