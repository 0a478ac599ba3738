// The decoder of FLUX's autoencoder. Its weights are named "vae.NAME".
#pragma once

#include "models/flux/config.h"
#include "nn/weights.h"

namespace tachy::flux {

// Tokens [down, across, 4 * channels] to latents [2 * down, 2 * across, channels].
Value unpack(Value tokens, nn::WeightSource& source, const Config& config);

// Latents to pixels [height, width, 3], from about -1 to 1.
Value decode(Value latents, nn::WeightSource& source, const DecoderConfig& config);

}  // namespace tachy::flux
