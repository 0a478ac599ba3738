// The CPU back end. It runs any plan, fused and quantised alike, so it is also the yardstick for the GPU's kernels.
#pragma once

#include <memory>

#include "backends/executor.h"
#include "core/progress.h"

namespace tachy::cpu {

// Runs the plan's set-up. Steps use OpenMP's threads, whose number never changes a result.
std::unique_ptr<Executor> load(const Plan& plan, const Progress& progress);

}  // namespace tachy::cpu
