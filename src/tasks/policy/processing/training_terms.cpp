#include "tasks/policy/processing/training_terms.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "tasks/policy/processing/aloha.h"
#include "tasks/policy/processing/joints.h"

namespace tachy {
namespace {

double state_term(float value, size_t dimension, const PolicySpec& spec) {
  return spec.aloha ? aloha::state_to_model(value, dimension) : value;
}

}  // namespace

std::vector<double> state_in_training_terms(std::span<const float> state, const PolicySpec& spec) {
  if (std::ssize(state) != spec.state_width) {
    throw Error("the state has {} values; expected {}, as in the policy's training data{}{}", state.size(),
                spec.state_width, spec.state_names.empty() ? "" : ": ", fmt::join(spec.state_names, ", "));
  }
  // A state in the prompt is in bins, which are bounded, and tell the model of a joint that moved too rarely to show in
  // the quantiles.
  const bool is_binned = !spec.settings.takes_state;
  std::vector<double> terms(state.size());
  for (size_t i = 0; i < state.size(); ++i) {
    if (!std::isfinite(state[i])) {
      throw Error("{} is {}; expected a finite number", joint_label("state[{}]", i, spec.state_names), state[i]);
    }
    const bool rests = spec.state.is_still(i) && !(is_binned && spec.state.has_moved(i));
    terms[i] = rests ? spec.state.resting_value(i) : state_term(state[i], i, spec);
  }
  return terms;
}

std::vector<double> action_anchors(std::span<const float> state, const PolicySpec& spec) {
  std::vector<double> anchors(spec.action_width);
  for (const size_t i : spec.relative_dimensions) anchors[i] = state_term(state[i], i, spec);
  return anchors;
}

std::vector<double> actions_in_training_terms(std::span<const float> actions, std::span<const float> state,
                                              const PolicySpec& spec) {
  if (actions.size() % spec.action_width != 0 || std::ssize(actions) > spec.settings.chunk * spec.action_width) {
    throw Error("the previous chunk has {} values; expected at most {} rows of {}", actions.size(), spec.settings.chunk,
                spec.action_width);
  }
  const std::vector<double> anchors = action_anchors(state, spec);
  const auto term = [&](float value, size_t i) {
    return (spec.aloha ? aloha::action_to_model(value, i) : value) - anchors[i];
  };
  // Whether it lies on a limit of the range, or on the way from the state to `usual` at a limited pace.
  const auto is_held = [&](float value, size_t i, double usual) {
    const auto& [lowest, highest, step] = spec.limits;
    if ((!lowest.empty() && value == lowest[i]) || (!highest.empty() && value == highest[i])) return true;
    if (step.empty() || std::isinf(step[i])) return false;
    const double own = term(value, i);
    return std::abs(value - state[i]) <= step[i] || (own - usual) * (own - term(state[i], i)) <= 0;
  };
  std::vector<double> terms(actions.size());
  for (size_t at = 0; at < actions.size(); ++at) {
    const size_t i = at % spec.action_width;
    terms[at] = term(actions[at], i);
    if (!std::isfinite(actions[at])) continue;
    if (spec.action.is_still(i)) {
      terms[at] = spec.action.resting_value(i);
    } else if (spec.action.is_far(terms[at], i)) {
      const auto [low, high] = spec.action.usual_range(i);
      const double usual = std::clamp(terms[at], low, high);
      if (is_held(actions[at], i, usual)) terms[at] = usual;
    }
  }
  return terms;
}

}  // namespace tachy
