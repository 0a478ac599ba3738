#include "nn/activations.h"

#include "graph/building.h"

namespace tachy::nn {

Value sigmoid(Value x) { return 1 / (exp(x * -1) + 1); }

Value leaky_relu(Value x, float slope) {
  expect(slope <= 1, "leaky_relu", "the slope must be at most 1", {x});
  return apply(Fn::maximum, {x, x * slope});
}

Value gated(Fn activation, Value x) {
  const int64_t half = x.dim(-1) / 2;
  expect(x.dim(-1) == 2 * half, "gated unit", "needs an even number of columns", {x});
  return apply(activation, {slice(x, -1, 0, half)}) * slice(x, -1, half, 2 * half);
}

}  // namespace tachy::nn
