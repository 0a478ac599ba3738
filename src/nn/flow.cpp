#include "nn/flow.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <valarray>

#include "nn/layers.h"

namespace tachy::nn {
namespace {

Value scaled(Value x, double factor) { return x * constant(x.graph(), {static_cast<float>(factor)}); }

// The factors of a sum of so many values. The host works them out, so that a step without a new velocity costs nothing.
constexpr size_t kMixed = 5;
using Mix = std::valarray<double>;

Mix only(size_t part) {
  Mix mix(kMixed);
  mix[part] = 1;
  return mix;
}

Value mixed(const Mix& mix, const std::array<Value, kMixed>& parts) {
  std::optional<Value> sum;
  for (size_t i = 0; i < kMixed; ++i) {
    if (mix[i] == 0) continue;
    const Value term = mix[i] == 1 ? parts[i] : scaled(parts[i], mix[i]);
    sum = sum ? *sum + term : term;
  }
  return sum.value();
}

double log_signal_to_noise(double time) { return std::log((1 - time) / time); }

}  // namespace

Value sinusoidal_embedding(Graph& graph, float time, int64_t width, double min_period, double max_period) {
  const int64_t half = width / 2;
  std::vector<float> embedding(width);
  for (int64_t i = 0; i < half; ++i) {
    const double fraction = static_cast<double>(i) / static_cast<double>(half - 1);
    const double angle = 2 * std::numbers::pi * time / (min_period * std::pow(max_period / min_period, fraction));
    embedding[i] = static_cast<float>(std::sin(angle));
    embedding[half + i] = static_cast<float>(std::cos(angle));
  }
  return graph.tensor(fmt::format("time {} {} {} {}", time, width, min_period, max_period),
                      HostTensor::from(DType::f32, {1, width}, std::move(embedding)));
}

// The first layer is linear in the actions, so their projection merges with it into one thin matrix.
Value embed_actions(Value actions, Value time, const Weights& w, const std::string& mlp) {
  const int64_t width = time.dim(-1);
  const Weights first = w / (mlp + "_in");
  const Value projection = (w / "action_in_proj").weight({width, actions.dim(-1)});
  const Value offset = reshape(cast((w / "action_in_proj").bias(width), DType::f32), {1, width});
  const Value of_actions = slice(first.weight({width, 2 * width}), 1, 0, width);
  const Value hidden = matmul(actions, matmul(of_actions, permute(projection, {1, 0}))) +
                       linear(concat({offset, time}, 1), first, width);
  return linear(silu(hidden), w / (mlp + "_out"), width);
}

std::vector<float> timestep_embedding(float timestep) {
  constexpr int64_t kHalf = kTimestepWidth / 2;
  std::vector<float> embedding(kTimestepWidth);
  for (int64_t i = 0; i < kHalf; ++i) {
    const double angle = timestep * std::pow(1e4, -static_cast<double>(i) / kHalf);
    embedding[i] = static_cast<float>(std::cos(angle));
    embedding[kHalf + i] = static_cast<float>(std::sin(angle));
  }
  return embedding;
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
  const auto span = [&](size_t from, size_t to) {
    return log_signal_to_noise(times[to]) - log_signal_to_noise(times[from]);
  };
  // From step i to the next, towards an end at t = 0.
  const auto advance = [&](const Mix& x, size_t i, const Mix& end) -> Mix {
    return x * (times[i + 1] / times[i]) - end * ((1 - times[i + 1]) * std::expm1(-span(i, i + 1)));
  };

  // Everything is linear in the state that the last new velocity met, and in that velocity.
  std::array<Value, kMixed> parts{noise, noise, noise, noise, noise};
  std::array<Mix, kMixed - 1> state{only(0), only(0), only(0), only(0)};
  auto& [predicted, corrected, last_end, older_end] = state;
  for (size_t i = 0;; ++i) {
    const Value v = velocity(mixed(predicted, parts), static_cast<float>(times[i]));
    if (i == 0 || v.id() != parts.back().id()) {
      const std::array before = parts;
      for (size_t k = 0; k < state.size(); ++k) parts[k] = mixed(std::exchange(state[k], only(k)), before);
      parts.back() = v;
    }
    const Mix end = predicted - only(kMixed - 1) * times[i];
    if (i + 1 == times.size()) return mixed(end, parts);

    if (i == 1) corrected = advance(corrected, 0, (last_end + end) / 2.0);
    if (i > 1) {
      const double h = span(i - 1, i);
      const double r = span(i - 1, i - 2) / h;
      const double b = std::expm1(-h);
      const double g = -b / h - 1;
      const double a = (g + 2 * g / h + 1) / (b * (1 - r));
      corrected =
          advance(corrected, i - 1, last_end + (older_end - last_end) * (a / r) + (end - last_end) * (g / b - a));
    }
    const double slope = i == 0 ? 0 : span(i, i + 1) / span(i, i - 1) / 2;
    predicted = advance(corrected, i, end + (last_end - end) * slope);
    older_end = std::exchange(last_end, end);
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
