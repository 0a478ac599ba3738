#include "tasks/policy/processing/limits.h"

#include <fmt/core.h>

#include <algorithm>

#include "tasks/policy/processing/joints.h"

namespace tachy {

void ActionLimits::clamp(std::span<float> actions, size_t width, std::span<const float> state) const {
  for (size_t at = 0; at < actions.size(); ++at) {
    const size_t i = at % width;
    if (!lowest.empty()) actions[at] = std::max(actions[at], lowest[i]);
    if (!highest.empty()) actions[at] = std::min(actions[at], highest[i]);
    if (step.empty()) continue;
    const float before = at < width ? state[i] : actions[at - width];
    actions[at] = std::clamp(actions[at], before - step[i], before + step[i]);
  }
}

std::vector<std::string> ActionLimits::reached(std::span<const float> actions, size_t width,
                                               std::span<const float> state, std::span<const std::string> names) const {
  std::vector<std::string> texts;
  const auto report = [&](const char* name, const std::vector<float>& limit, const auto& is_on) {
    for (size_t i = 0; i < limit.size(); ++i) {
      size_t at = i;
      while (at < actions.size() && !is_on(at, limit[i])) at += width;
      if (at >= actions.size()) continue;
      texts.push_back(fmt::format("{} is held to its {} of {}", joint_label("action[{}]", i, names), name, limit[i]));
    }
  };
  report("lowest value", lowest, [&](size_t at, float limit) { return actions[at] <= limit; });
  report("highest value", highest, [&](size_t at, float limit) { return actions[at] >= limit; });
  report("largest step", step, [&](size_t at, float limit) {
    const float before = at < width ? state[at] : actions[at - width];
    return actions[at] <= before - limit || actions[at] >= before + limit;
  });
  return texts;
}

}  // namespace tachy
