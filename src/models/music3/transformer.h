// The second stage: a flow model that turns a window of frames into the vocoder's latents.
#pragma once

#include "models/music3/config.h"

namespace tachy::music3 {

// From the frames' mixed hidden rows [1, frames, width], which are zeros past the last frame.
Value encode_condition(Value hidden, const nn::Weights& w, const FlowConfig& config);

struct Step {
  Value latents;    // [1, rows, channels]
  Value condition;  // [1, rows, condition]
  Value time;       // [1, 1, 1], from 0 for noise to 1.
  Value counts;     // An i32 input [2]: the true rows. The others must be finite, and change nothing.
};
// With the condition and without it: [2, rows, channels].
Value velocities(const Step& step, const nn::Weights& w, const FlowConfig& config);

}  // namespace tachy::music3
