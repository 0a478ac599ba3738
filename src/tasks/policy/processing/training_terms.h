// A robot's states and actions in the terms of the training data, before they are normalised.
#pragma once

#include <span>
#include <vector>

#include "tasks/policy/policy_spec.h"

namespace tachy {

// A joint that never moved in training gets the one value that the model has seen, since normalising any other would
// divide by epsilon. Throws if the state has the wrong length or is not finite.
std::vector<double> state_in_training_terms(std::span<const float> state, const PolicySpec& spec);

// What each dimension of an action is measured from: the state if it is relative, or else zero.
std::vector<double> action_anchors(std::span<const float> state, const PolicySpec& spec);

// Rows of actions as the policy returned them. A still dimension gets its resting value, and one that the robot file's
// limits held far outside the training data gets the nearest usual value, so that neither disturbs the others.
// Throws unless they are whole rows, and at most a chunk.
std::vector<double> actions_in_training_terms(std::span<const float> actions, std::span<const float> state,
                                              const PolicySpec& spec);

}  // namespace tachy
