// The numbers that the host gives the transformer. A Fourier feature multiplies a time by up to 20,000 π, so that its
// last bit shows in the sound. So these take PyTorch's operations in its order.
#pragma once

#include <cstdint>
#include <vector>

namespace tachy::stable_audio {

// The noise's level before each step, and then 0. They lie evenly in the logarithm of the signal-to-noise ratio.
std::vector<float> noise_levels(int64_t steps);

// One for each two features, rising geometrically from 0.5 to 10,000.
std::vector<float> fourier_frequencies(int64_t features);
// Cosines, then sines.
std::vector<float> fourier_features(float time, const std::vector<float>& frequencies);

}  // namespace tachy::stable_audio
