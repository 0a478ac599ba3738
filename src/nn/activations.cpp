#include "nn/activations.h"

#include <limits>

#include "graph/building.h"
#include "nn/axes.h"

namespace tachy::nn {

Value clamp(Value x, float lowest, float highest) { return maximum(maximum(x, lowest) * -1, -highest) * -1; }

Value to_levels(Value x) {
  constexpr float kNoFraction = 1 << 23;  // A sum this large is rounded to a whole number, with ties to even.
  return clamp(x * 255, 0, 255) + kNoFraction - kNoFraction;
}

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

Value snake(Value x, Value alpha, Value beta) { return x + sin(x * alpha) * sin(x * alpha) / beta; }

// The doubled signal is held as [batch, time, 2, channels], so that every tap reads a plain slice.
Value filtered_snake(Value x, Value alpha, Value beta, Value up_filter, Value down_filter) {
  constexpr int64_t kTaps = 12;
  expect(x.rank() == 3 && element_count(up_filter.shape()) == kTaps, "filtered_snake",
         "needs [batch, time, channels] and a filter of 12 taps", {x, up_filter});
  const int64_t batch = x.dim(0);
  const int64_t time = x.dim(1);
  const int64_t channels = x.dim(2);
  const Value up_taps = reshape(up_filter, {kTaps, 1});
  const Value down_taps = reshape(down_filter, {kTaps, 1});

  const Value slow = reshape(extend(x, 1, 3, 3, Edge::replicate), {batch, time + 6, 1, channels});
  const auto spread = [&](int64_t i) {
    return slice(slow, 1, 5 - i, time + 6 - i) * slice(up_taps, 0, 2 * i, 2 * i + 2);
  };
  Value up = spread(0);
  for (int64_t i = 1; i < kTaps / 2; ++i) up = up + spread(i);
  up = slice(reshape(snake(up * 2, alpha, beta), {batch, 2 * time + 2, channels}), 1, 1, 2 * time + 1);

  const Value fast = reshape(extend(up, 1, 5, 5, Edge::replicate), {batch, time + 5, 2, channels});
  const auto tap = [&](int64_t i) {
    return slice(slice(fast, 1, i / 2, i / 2 + time), 2, i % 2, i % 2 + 1) * slice(down_taps, 0, i, i + 1);
  };
  Value down = tap(0);
  for (int64_t i = 1; i < kTaps; ++i) down = down + tap(i);
  return reshape(down, x.shape());
}

// Reductions know only magnitudes, so a row without a positive element is first raised until it has one.
Value softmax(Value x) {
  const auto highest = [](Value row) { return reduce(Reduction::max_abs, maximum(row, 0)); };
  const Value past_zero = clamp(1.001F / reduce(Reduction::max_abs, 1 / x), 0, std::numeric_limits<float>::max());
  const Value raised = x - (less(x.graph().scalar(0), highest(x)) - 1) * past_zero;
  const Value exponentials = exp(raised - highest(raised));
  return exponentials / reduce(Reduction::sum, exponentials);
}

}  // namespace tachy::nn
