// SAME's decoder: a transformer that turns each latent into several patches of samples.
#pragma once

#include "models/stable_audio/layers.h"

namespace tachy::stable_audio {

// `latents` are [1, length, channels], and the standard normal `noise` is [length, stride, width]. Returns [length,
// samples * channels], from -1 to 1.
Value decode(Value latents, const std::optional<Value>& noise, const Weights& w, const DecoderConfig& c);

}  // namespace tachy::stable_audio
