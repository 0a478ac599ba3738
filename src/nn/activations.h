// Activations that are written in the op set's own.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

Value clamp(Value x, float lowest, float highest);
// From 0 to 1, to the nearest of the levels 0 to 255.
Value to_levels(Value x);

Value sigmoid(Value x);
// The slope is at most 1.
Value leaky_relu(Value x, float slope);

// `activation` of a row's first half, times its second.
Value gated(Fn activation, Value x);

// x + sin²(alpha x) / beta.
Value snake(Value x, Value alpha, Value beta);
// BigVGAN's, over [batch, time, channels]: at twice the rate, between two low-pass filters of 12 taps.
Value filtered_snake(Value x, Value alpha, Value beta, Value up_filter, Value down_filter);

// Along rows, each of which has a finite element.
Value softmax(Value x);

}  // namespace tachy::nn
