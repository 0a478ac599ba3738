// The diffusion transformer. A batch is one prompt, or the two that guidance contrasts.
#pragma once

#include "models/stable_audio/layers.h"

namespace tachy::stable_audio {

// All that the transformer makes of a prompt and a duration, which is the same at every step.
struct Conditions {
  std::vector<Heads> context;  // Each layer's keys and values, without queries.
  Value duration;              // [1, 1, width]
};

// `rows` are [batch, text rows + 1, text width], and `duration` is [1, 1, text width].
Conditions embed_conditions(Value rows, Value duration, const Weights& w, const TransformerConfig& c);

struct Step {
  Value latents;  // [1, length, channels]
  Value time;     // Its Fourier features, [1, 1, features].
  // [1, memory tokens + length, 1]: 0 for a row that only pads the latents to a whole number of chunks, and else 1.
  std::optional<Value> is_real;
};

// [batch, length, channels]
Value velocity(const Step& step, const Conditions& conditions, const Weights& w, const TransformerConfig& c);

}  // namespace tachy::stable_audio
