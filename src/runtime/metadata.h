#pragma once

#include <string>

#include "runtime/policy_spec.h"

namespace tachy {

// What a client is told, as a JSON object: the robot's own metadata, and under "tachy" the request that is expected.
std::string describe_policy(const PolicySpec& spec);

}  // namespace tachy
