#pragma once

#include <string>
#include <vector>

#include "tasks/policy/policy_spec.h"

namespace tachy {

// What a client is told, as a JSON object: the robot's own metadata, and under "tachy" the request that is expected.
// Only a policy that is loaded has an identity.
std::string describe_policy(const PolicySpec& spec, const std::string& identity = "");

// The lines of `tachy inspect` about requests and actions.
std::vector<std::string> describe_requests(const PolicySpec& spec, int64_t vocabulary);

// The one line that a load prints.
std::string summary_of(const PolicySpec& spec);

}  // namespace tachy
