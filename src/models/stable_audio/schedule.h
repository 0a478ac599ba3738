// The numbers that the host gives the transformer. A Fourier feature multiplies a time by up to 20,000 π, so that its
// last bit shows in the sound. So these take PyTorch's operations in its order.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

namespace tachy::stable_audio {

// Even steps in the logarithm of the signal-to-noise ratio. The first falls by `rate` as the length doubles.
struct LogSnrSchedule {
  float noisiest = -6.2F;  // At the anchor's length.
  float anchor_length = 2000;
  float rate = 0;
  float cleanest = 2;
};

// Even steps in time, which a shift that rises with the length crowds at the noisy end.
struct ShiftedSchedule {
  double least_shift = 0.5;
  double most_shift = 1.15;
  float shortest = 256;
  float longest = 4096;
};

using Schedule = std::variant<LogSnrSchedule, ShiftedSchedule>;

// The noise's level before each step, and then 0.
std::vector<float> noise_levels(const Schedule& schedule, int64_t steps, int64_t latents);

// One for each two features, rising geometrically from 0.5 to 10,000.
std::vector<float> fourier_frequencies(int64_t features);
// Cosines, then sines.
std::vector<float> fourier_features(float time, const std::vector<float>& frequencies);

}  // namespace tachy::stable_audio
