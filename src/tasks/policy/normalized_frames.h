#pragma once

#include <span>

#include "graph/graph.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// For a policy that sees its frames unscaled. `pixels` [batch, bytes] holds `ticks` frames from each of some cameras of
// one size. They become [batch * cameras * ticks, height, width, 3], normalised by each camera's statistics.
Value normalized_frames(Value pixels, std::span<const Camera> cameras, int64_t ticks);

}  // namespace tachy
