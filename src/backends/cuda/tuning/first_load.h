// Before a plan first loads on a GPU that tachy has not been tested on, its steps' candidates are timed, and each
// kernel that it will use is checked against the CPU. The outcome is cached.
#pragma once

#include "backends/cuda/schedule.h"
#include "backends/cuda/tuning/check_record.h"
#include "backends/cuda/tuning/tuning_table.h"

namespace tachy::cuda {

// Unless $TACHY_CHECK_KERNELS says otherwise, whether no tuning table ships for the GPU.
bool must_check_kernels(const TuningTable& table);

// The fastest kernels that agree with the CPU, for this plan's own steps; the user's table comes first. Reports those
// that disagree on stderr, and throws if a step has no other.
Chooser checked_kernels(const Plan& plan, const Options& options, const TuningTable& table, const Progress& progress);

// While they are not allowed, a load that would check or time kernels throws instead. That protects a model that is
// serving: an unchecked kernel could overwrite its weights or stop the GPU, and its requests would spoil the timings.
void allow_kernel_checks(bool allowed);

// The record that loads on this GPU read and add to.
CheckRecord record_for(const Gpu& gpu);

}  // namespace tachy::cuda
