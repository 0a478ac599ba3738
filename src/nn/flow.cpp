#include "nn/flow.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/layers.h"

namespace tachy::nn {
namespace {

Value scaled(Value x, double factor) { return x * constant(x.graph(), {static_cast<float>(factor)}); }

double log_signal_to_noise(double time) { return std::log((1 - time) / time); }

}  // namespace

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

Value euler(Value noise, int64_t steps, const Velocity& velocity) {
  const double dt = -1 / static_cast<double>(steps);
  Value x = noise;
  for (int64_t step = 0; step < steps; ++step) {
    x = x + velocity(x, static_cast<float>(1 + static_cast<double>(step) * dt)) * static_cast<float>(dt);
  }
  return x;
}

std::vector<double> shifted_times(int64_t steps, double first, double shift) {
  std::vector<double> times;
  for (int64_t step = 0; step < steps; ++step) {
    const double even = first * (1 - static_cast<double>(step) / static_cast<double>(steps));
    times.push_back(shift * even / (1 + (shift - 1) * even));
  }
  return times;
}

Value unipc(Value noise, const std::vector<double>& times, const Velocity& velocity) {
  std::vector<Value> ends;  // Where each step's velocity leads at t = 0.
  const auto span = [&](size_t from, size_t to) {
    return log_signal_to_noise(times[to]) - log_signal_to_noise(times[from]);
  };
  // From step i to the next, if the end moves by `change` on average meanwhile.
  const auto advance = [&](Value x, size_t i, std::optional<Value> change) {
    const Value end = change ? ends[i] + *change : ends[i];
    return scaled(x, times[i + 1] / times[i]) - scaled(end, (1 - times[i + 1]) * std::expm1(-span(i, i + 1)));
  };
  const auto correct = [&](Value before, size_t i) {
    const Value latest = ends[i + 1] - ends[i];
    if (i == 0) return advance(before, i, scaled(latest, 0.5));
    const double h = span(i, i + 1);
    const double r = span(i, i - 1) / h;
    const double b = std::expm1(-h);
    const double g = -b / h - 1;
    const double older = (g + 2 * g / h + 1) / (b * (1 - r));
    return advance(before, i, scaled(ends[i - 1] - ends[i], older / r) + scaled(latest, g / b - older));
  };

  Value predicted = noise;
  Value corrected = noise;
  for (size_t i = 0;; ++i) {
    ends.push_back(predicted - scaled(velocity(predicted, static_cast<float>(times[i])), times[i]));
    if (i + 1 == times.size()) return ends[i];
    if (i == 0) {
      predicted = advance(corrected, i, {});
    } else {
      corrected = correct(corrected, i - 1);
      predicted = advance(corrected, i, scaled(ends[i - 1] - ends[i], span(i, i + 1) / span(i, i - 1) / 2));
    }
  }
}

Velocity only_at_steps(std::vector<int64_t> computed, Velocity velocity) {
  return [computed = std::move(computed), velocity = std::move(velocity), step = int64_t{0}, last = Value()](
             Value x, float time) mutable {
    if (step == 0 || std::ranges::find(computed, step) != computed.end()) last = velocity(x, time);
    ++step;
    return last;
  };
}

Value Guidance::steer(Value velocity, Value x, float time) const {
  const float done = 1 - time;
  const float gain = time < 1 ? std::min((time * time + done * done) / (time * done), max_gain) : max_gain;
  const Value miss = target - (x - scaled(velocity, time));
  return velocity - scaled(miss * weights, gain);
}

}  // namespace tachy::nn
