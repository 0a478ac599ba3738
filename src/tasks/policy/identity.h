#pragma once

#include <string>

#include "engine/runner.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// A digest of everything that decides a policy's actions, and of nothing else, such as where its files lie. A client
// compares it to tell whether a server has come back with the same policy. `network` stands for the weights and the
// family's own settings.
std::string identity_of(const std::string& network, const PolicySpec& spec, const Runner& runner);

}  // namespace tachy
