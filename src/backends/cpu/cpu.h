// The CPU back end. It runs any plan, fused and quantised alike, so it is also the yardstick for the GPU's kernels.
#pragma once

#include <memory>

#include "backends/executor.h"
#include "core/progress.h"

namespace tachy::cpu {

// Runs the plan's set-up. Steps use OpenMP's threads, whose number never changes a result.
std::unique_ptr<Executor> load(const Plan& plan, const Progress& progress);

// Runs one step in the caller's memory; `places` has the address of each buffer that the step touches. Of a program, a
// matmul or an attention it computes only the rows in `sample`, which rises, or all if that is empty.
void run_step(const Plan& plan, const Step& step, std::vector<std::byte*> places, std::span<const int64_t> sample = {});

}  // namespace tachy::cpu
