// A part of a plan that can be loaded alone, for a model that does not fit its device whole.
#pragma once

#include <span>

#include "plan/plan.h"

namespace tachy {

// The entry points from `first` up to `end`, with only the set-up and the memory that they need. Entry points and
// buffers keep their numbers, and the others are empty. Throws if those others share state with these.
Plan stage_of(const Plan& whole, size_t first, size_t end);

// In bytes of a device's memory.
struct Footprint {
  int64_t resident = 0;
  int64_t loading = 0;
};

// The most that any one stage needs. `starts` has the first entry point of each stage but the first, so without any
// this is the whole plan's.
Footprint footprint(const Plan& whole, std::span<const size_t> starts = {});

}  // namespace tachy
