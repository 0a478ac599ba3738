// The video's autoencoder, of which each call handles one tile, and the sound's decoder.
#pragma once

#include "models/h3/config.h"

namespace tachy::h3 {

// One frame [height, width, 3], from 0 to 1, to its latents' means and then their log-variances: [height / 16,
// width / 16, 2 * channels].
Value encode_frame(Value pixels, const nn::Weights& model, const Config& config);

// Normalised latents [time, down, across, channels] to frames [4 * time, 16 * down, 16 * across * 3], from about 0
// to 1.
Value decode_clip(Value latents, const nn::Weights& model, const Config& config);

// Normalised latents [sound channels, time, channels] to waveforms [sound channels, samples].
Value decode_sound(Value latents, const nn::Weights& model, const Config& config);

}  // namespace tachy::h3
