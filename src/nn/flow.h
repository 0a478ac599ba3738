// Flow matching: from noise at t = 1 to a sample at t = 0.
#pragma once

#include <functional>

#include "graph/ops.h"

namespace tachy::nn {

// Sines, then cosines, of `time` over periods that rise geometrically: [1, width].
Value embed_time(Graph& graph, float time, int64_t width, double min_period, double max_period);

// Follows `velocity(x, t)` in equal Euler steps.
Value euler(Value noise, int64_t steps, const std::function<Value(Value, float)>& velocity);

// Draws the sample towards a target, as real-time chunking does.
struct Guidance {
  Value target;
  Value weights;  // Of each row, from 0 to 1. Where it is 0, the velocity keeps its bits.
  float max_gain = 0;

  // Corrects the velocity at `x` by how far the sample that it heads for lies from the target.
  [[nodiscard]] Value steer(Value velocity, Value x, float time) const;
};

}  // namespace tachy::nn
