// Checks one kernel against the CPU back end, at its full size and in the plan's own memory, on synthetic data.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/tuning/synthetic_data.h"

namespace tachy::cuda {

// Says how the launch's results differ from the step's on the CPU, if they do. The GPU computes every row, and the CPU
// all columns of a sample of them. It overwrites the step's buffers, and throws if the kernel cannot run.
std::optional<std::string> check_kernel(PlanOnGpu& on_gpu, const Step& step, const Launch& launch, Patterns& patterns);

// The rows that the CPU computes; empty for all.
std::vector<int64_t> sample_rows(const Step& step);

// The step with every result half as large again: a kernel that is written from it is a faulty one for the original.
Step with_fault(Step step);

}  // namespace tachy::cuda
