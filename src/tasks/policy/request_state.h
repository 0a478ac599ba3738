// The state of a request: a vector in training's order, or each joint under its name.
#pragma once

#include <string>
#include <vector>

#include "engine/request/fields.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// In training's order. Throws if a joint is missing, if a vector and a name disagree, or if the request states an
// order of the joints that is not the policy's. Adds to `warnings` what it left unread.
std::vector<float> read_state(Fields fields, const PolicySpec& spec, std::vector<std::string>& warnings);

bool is_part_of_state(const Field& field, const PolicySpec& spec);

}  // namespace tachy
