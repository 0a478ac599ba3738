#include "nn/flow.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tachy::nn {

Value embed_time(Graph& graph, float time, int64_t width, double min_period, double max_period) {
  const int64_t half = width / 2;
  std::vector<float> waves(width);
  for (int64_t i = 0; i < half; ++i) {
    const double fraction = static_cast<double>(i) / static_cast<double>(half - 1);
    const double angle = 2 * std::numbers::pi * time / (min_period * std::pow(max_period / min_period, fraction));
    waves[i] = static_cast<float>(std::sin(angle));
    waves[half + i] = static_cast<float>(std::cos(angle));
  }
  return graph.tensor(fmt::format("time {} {} {} {}", time, width, min_period, max_period),
                      HostTensor::from(DType::f32, {1, width}, std::move(waves)));
}

Value euler(Value noise, int64_t steps, const std::function<Value(Value, float)>& velocity) {
  const double dt = -1 / static_cast<double>(steps);
  Value x = noise;
  for (int64_t step = 0; step < steps; ++step) {
    x = x + velocity(x, static_cast<float>(1 + static_cast<double>(step) * dt)) * static_cast<float>(dt);
  }
  return x;
}

Value Guidance::steer(Value velocity, Value x, float time) const {
  // Unlike scalars, tensors are not compiled into a kernel, so all steps share one.
  const auto constant = [&](float number) {
    return x.graph().tensor(fmt::format("number {}", number), HostTensor::from<float>(DType::f32, {1}, {number}));
  };
  const float done = 1 - time;
  const float gain = time < 1 ? std::min((time * time + done * done) / (time * done), max_gain) : max_gain;
  const Value miss = target - (x - velocity * constant(time));
  return velocity - miss * weights * constant(gain);
}

}  // namespace tachy::nn
