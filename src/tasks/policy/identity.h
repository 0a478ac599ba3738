#pragma once

#include <string>

#include "tasks/policy/processing/processor.h"

namespace tachy {

// A digest of everything that decides a policy's actions, and of nothing else, such as where its files lie. A client
// compares it to tell whether a server has come back with the same policy. `weights` is the checkpoint's fingerprint.
std::string identity_of(const std::string& weights, const Processor& processor, const ActionModel& model);

}  // namespace tachy
