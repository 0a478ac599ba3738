// A part of a plan that can be loaded alone, for a model that does not fit its device whole.
#pragma once

#include "plan/plan.h"

namespace tachy {

// The entry points from `first` up to `end`, with only the set-up and the memory that they need. Entry points and
// buffers keep their numbers, and the others are empty. Throws if those others share state with these.
Plan stage_of(const Plan& whole, size_t first, size_t end);

}  // namespace tachy
