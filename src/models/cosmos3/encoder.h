// The encoder of Wan 2.2's autoencoder.
#pragma once

#include "models/cosmos3/config.h"
#include "nn/weights.h"

namespace tachy::cosmos3 {

// Pixels [1 + 4n, height, width, 3] to normalised latents [1 + n, height / 16, width / 16, channels].
Value encode(Value pixels, const nn::Weights& vae, const EncoderConfig& config);

}  // namespace tachy::cosmos3
