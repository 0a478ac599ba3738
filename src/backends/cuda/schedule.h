// Turns a list of steps into launches, and decides what neighbouring launches may do at the same time.
#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/families/family.h"

namespace tachy::cuda {

// Several threads may call it at once.
using Chooser = std::function<Candidate(const Task&)>;

// One launch for each step.
std::vector<Launch> schedule(const Plan& plan, const std::vector<Step>& steps, const Gpu& gpu, const Options& options,
                             const Chooser& choose);

}  // namespace tachy::cuda
