#include "tasks/policy/processing/history.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "engine/checks.h"

namespace tachy {
namespace {

const Moment& find_moment(const Observation& observation, int64_t tick, const PolicySpec& spec) {
  const auto found = std::ranges::find(observation.history, tick, &Moment::tick);
  if (found != observation.history.end()) return *found;
  const int64_t now = tick_of(observation, spec);
  std::vector<int64_t> needed = ticks_at(now, history_ages(spec));
  needed.erase(std::ranges::unique(needed).begin(), needed.end());
  throw Error(
      "the request is for tick {}, and its history lacks tick {}; expected 'history/{}'. After a gap in the ticks, "
      "stop the robot and start again from tick 0",
      now, tick, fmt::join(needed, "', 'history/"));
}

// Empty if there is nothing to average with.
std::span<const float> last_chunk(const Observation& observation, const PolicySpec& spec) {
  if (!spec.ensemble_coefficient || tick_of(observation, spec) == 0) return {};
  const Moment& last = find_moment(observation, tick_of(observation, spec) - 1, spec);
  if (std::ssize(last.actions) != spec.settings.chunk * spec.action_width || !all_finite(last.actions)) {
    throw Error("'history/{}/actions' has {} values; expected the whole finite chunk [{}, {}] that answered that tick",
                last.tick, last.actions.size(), spec.settings.chunk, spec.action_width);
  }
  return last.actions;
}

// Prediction i weighs exp(-coefficient * i), and the oldest is 0. This is the newest one's part of the sum.
double newest_share(double coefficient, int64_t predictions) {
  const auto count = static_cast<double>(predictions);
  if (coefficient == 0) return 1 / count;
  // In this form, no power overflows.
  const double fall = -std::abs(coefficient);
  return std::expm1(fall) / std::expm1(fall * count) * (coefficient > 0 ? std::exp(fall * (count - 1)) : 1);
}

}  // namespace

std::vector<int64_t> history_ages(const PolicySpec& spec) {
  std::set<int64_t> ages(spec.settings.frame_ages.begin(), spec.settings.frame_ages.end());
  ages.insert(spec.settings.state_ages.begin(), spec.settings.state_ages.end());
  if (spec.ensemble_coefficient) ages.insert(1);
  ages.erase(0);
  return {ages.rbegin(), ages.rend()};
}

std::vector<int64_t> ticks_at(int64_t tick, std::span<const int64_t> ages) {
  std::vector<int64_t> ticks(ages.size());
  std::ranges::transform(ages, ticks.begin(), [&](int64_t age) { return std::max<int64_t>(tick - age, 0); });
  return ticks;
}

int64_t tick_of(const Observation& observation, const PolicySpec& spec) {
  if (history_ages(spec).empty()) return 0;
  if (!observation.tick) {
    throw Error(
        "the request has no 'tick', and this policy {}. Give the tick, which is 0 at the start of an episode, and "
        "from then on its 'history'. In Python, tachy.Episode and tachy.ControlLoop do both",
        spec.ensemble_coefficient ? "averages its chunks over time" : "sees earlier observations too");
  }
  if (*observation.tick < 0 || *observation.tick > INT32_MAX) {
    throw Error("the tick is {}; expected from 0 to {}", *observation.tick, INT32_MAX);
  }
  return *observation.tick;
}

std::vector<Moment> moments_at(const Observation& observation, std::span<const int64_t> ages, const PolicySpec& spec) {
  const int64_t now = tick_of(observation, spec);
  std::vector<Moment> moments;
  for (const int64_t tick : ticks_at(now, ages)) {
    moments.push_back(tick == now ? Moment{now, observation.images, observation.state, observation.environment}
                                  : find_moment(observation, tick, spec));
  }
  return moments;
}

void ensemble(std::span<double> chunk, const Observation& observation, const PolicySpec& spec) {
  const std::span<const float> means = last_chunk(observation, spec);
  if (means.empty() || !spec.ensemble_coefficient) return;
  const int64_t tick = tick_of(observation, spec);
  const int64_t width = spec.action_width;
  for (int64_t row = 0; row + 1 < spec.settings.chunk; ++row) {
    const double share = newest_share(*spec.ensemble_coefficient, std::min(tick + 1, spec.settings.chunk - row));
    for (int64_t at = row * width; at < (row + 1) * width; ++at) {
      chunk[at] = std::lerp(double{means[at + width]}, chunk[at], share);
    }
  }
}

void check_ensemble(const Observation& observation, const PolicySpec& spec) {
  std::ignore = last_chunk(observation, spec);
}

}  // namespace tachy
