#include "tasks/policy/episode.h"

#include <set>

#include "tasks/policy/processing/history.h"
#include "tasks/policy/request.h"

namespace tachy {

std::vector<Field> EpisodeHistory::request(int64_t tick, Fields fields) const {
  check(tick);
  std::vector<Field> all(fields.begin(), fields.end());
  const std::vector<int64_t> ticks = ticks_at(tick, history_ages(spec_));
  if (ticks.empty()) return all;
  all.push_back(array_field(keys::kTick, "<i8", {}, std::vector{tick}));
  for (const int64_t then : std::set(ticks.begin(), ticks.end())) {
    if (then != tick) all.insert(all.end(), kept_.at(then).begin(), kept_.at(then).end());
  }
  return all;
}

void EpisodeHistory::observe(int64_t tick, Fields fields, std::span<const float> actions) {
  check(tick);
  const auto key = [&](std::string_view name) { return fmt::format("{}/{}/{}", keys::kHistory, tick, name); };
  const PolicySettings& settings = spec_.settings;
  std::vector<Field> kept;
  if (spec_.ensemble_coefficient) {
    if (actions.empty()) throw Error("this policy averages its chunks over time, so it must act at every tick");
    kept.push_back(
        float_field(key(keys::kActions), {settings.chunk, spec_.action_width}, {actions.begin(), actions.end()}));
  }
  if (settings.frame_ages.front() > 0 || settings.state_ages.front() > 0) {
    const Request read(fields, spec_);
    const Observation& seen = read.observation();
    kept.push_back(float_field(key(keys::kState), {std::ssize(seen.state)}, seen.state));
    kept.push_back(float_field(key(keys::kEnvironment), {std::ssize(seen.environment)}, seen.environment));
    for (const auto& [name, frame] : seen.images) {
      if (settings.frame_ages.front() == 0) break;
      kept.push_back(image_field(key(name), {frame.height, frame.width, {frame.rgb.begin(), frame.rgb.end()}}));
    }
  }
  if (tick == 0) kept_.clear();
  if (const std::vector<int64_t> ages = history_ages(spec_); !ages.empty()) {
    kept_[tick] = std::move(kept);
    kept_.erase(tick - ages.front());
  }
  next_ = tick + 1;
}

void EpisodeHistory::check(int64_t tick) const {
  if (tick == 0 || tick == next_) return;
  throw Error("the tick is {}; expected {}, or 0 to start again. Give every tick, in order", tick, next_);
}

}  // namespace tachy
