// From the images of an observation to the frames that the model sees.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tasks/policy/action_model.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// Whether `name` is `full`, or what follows one of its dots or slashes.
bool is_short_for(const std::string& name, const std::string& full);

// A frame or null for each of the policy's cameras. Throws if the images do not fit the policy.
std::vector<const Frame*> bind_cameras(std::span<const std::pair<std::string, Frame>> images, const PolicySpec& spec);

// In RGB, and scaled if that is not left to the model. It is the same frame unless its pixels had to change.
Frame frame_for_model(const Frame& frame, const Camera& camera, const PolicySpec& spec);

}  // namespace tachy
