#include "tasks/policy/chunking.h"

#include <cmath>
#include <numbers>

namespace tachy {
namespace {

// `left` falls evenly from 1, at the last row of the delay, to 0 at the horizon.
double fade(ChunkingSettings::Schedule schedule, double left) {
  switch (schedule) {
    case ChunkingSettings::Schedule::linear: return left;
    case ChunkingSettings::Schedule::exp: return left * std::expm1(left) / (std::numbers::e - 1);
    case ChunkingSettings::Schedule::ones: return 1;
    case ChunkingSettings::Schedule::zeros: break;
  }
  return 0;
}

}  // namespace

std::vector<float> guidance_weights(ChunkingSettings::Schedule schedule, int64_t delay, int64_t horizon) {
  std::vector<float> weights(horizon, 1);
  for (int64_t row = delay; row < horizon; ++row) {
    const double left = static_cast<double>(horizon - row) / static_cast<double>(horizon - delay + 1);
    weights[row] = static_cast<float>(fade(schedule, left));
  }
  return weights;
}

}  // namespace tachy
