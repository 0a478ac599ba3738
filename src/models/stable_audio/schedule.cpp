#include "models/stable_audio/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tachy::stable_audio {
namespace {

// Each half is counted from its own end.
std::vector<float> linspace(float first, float last, int64_t count) {
  const float step = (last - first) / static_cast<float>(count - 1);
  std::vector<float> numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    numbers[i] = i < count / 2 ? std::fma(step, static_cast<float>(i), first)
                               : std::fma(step, static_cast<float>(i + 1 - count), last);
  }
  return numbers;
}

// The same on every machine, which `expf` is not.
float rounded_exp(float x) { return static_cast<float>(std::exp(static_cast<double>(x))); }

float level_at(float time, float latents, const LogSnrSchedule& c) {
  const float noisiest = c.noisiest - c.rate * std::log2(latents / c.anchor_length);
  return 1 / (1 + rounded_exp(c.cleanest - time * (c.cleanest - noisiest)));
}

float level_at(float time, float latents, const ShiftedSchedule& c) {
  const float past_shortest = std::clamp(latents, c.shortest, c.longest) - c.shortest;
  const float rise = static_cast<float>(c.most_shift - c.least_shift) * past_shortest / (c.longest - c.shortest);
  const float odds = rounded_exp(-(static_cast<float>(c.least_shift) + rise));
  return 1 - odds / (odds + (1 / (1 - time) - 1));
}

}  // namespace

std::vector<float> noise_levels(const Schedule& schedule, int64_t steps, int64_t latents) {
  std::vector<float> levels = linspace(1, 0, steps + 1);
  for (float& level : levels) {
    level = std::visit([&](const auto& c) { return level_at(level, static_cast<float>(latents), c); }, schedule);
  }
  levels.front() = 1;
  levels.back() = 0;
  return levels;
}

std::vector<float> fourier_frequencies(int64_t features) {
  const double lowest = std::log(0.5);
  const auto span = static_cast<float>(std::log(10000.0) - lowest);
  std::vector<float> frequencies = linspace(0, 1, features / 2);
  for (float& each : frequencies) each = rounded_exp(each * span + static_cast<float>(lowest));
  return frequencies;
}

std::vector<float> fourier_features(float time, const std::vector<float>& frequencies) {
  std::vector<float> features(2 * frequencies.size());
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const float angle = time * frequencies[i] * 2 * std::numbers::pi_v<float>;
    features[i] = std::cos(angle);
    features[frequencies.size() + i] = std::sin(angle);
  }
  return features;
}

}  // namespace tachy::stable_audio
