// What a checkpoint's statistics show about its training data, beyond what normalising needs. All of it is optional.
#pragma once

#include "io/json.h"
#include "io/tensors/safetensors.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// From LeRobot's tensors "KEY.min" and "KEY.max".
void read_extremes(const io::Tensors& statistics, const std::string& key, int64_t width, Normalizer& normalizer);

// openpi keeps no extremes, but they are at least as far apart as its quantiles, and as a deviation each way.
void bound_extremes(const io::Json& statistics, Normalizer& normalizer);

// A fine-tune keeps its base model's cameras, but has statistics only for its own data set's. The others were always
// masked, and become optional. Statistics without any camera show nothing.
void find_untrained_cameras(const io::Tensors& statistics, std::vector<Camera>& cameras);

}  // namespace tachy
