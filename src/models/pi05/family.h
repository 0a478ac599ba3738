#pragma once

#include "models/pi05/folder.h"
#include "tasks/policy/policy.h"

namespace tachy::pi05 {

extern const Family kFamily;

// Without `saved.spec.weights`, it has random ones of the config's sizes.
std::unique_ptr<PolicyModel> make_model(Saved saved, const Options& options);

}  // namespace tachy::pi05
