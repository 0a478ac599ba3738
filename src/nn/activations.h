// Activations that are written in the op set's own.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

Value sigmoid(Value x);
// The slope is at most 1.
Value leaky_relu(Value x, float slope);

// `activation` of a row's first half, times its second.
Value gated(Fn activation, Value x);

}  // namespace tachy::nn
