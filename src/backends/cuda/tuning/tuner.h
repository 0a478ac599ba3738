// Times the candidate kernels of a plan's steps, for `tachy tune` and for the first load on a GPU.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/plan_on_gpu.h"

namespace tachy::cuda {

struct Tuning {
  Chooser incumbent;
  // The most promising first. A step that has none keeps its incumbent.
  std::function<Candidates(const Task&)> contenders;
  // Puts an entry point's inputs in place, unless they are there already.
  std::function<void(size_t entry)> prepare = [](size_t /*entry*/) {};
  std::optional<double> seconds;  // Compiling included. The costliest steps come first.
  bool may_spill = false;         // Whether a kernel that compiles with a warning can win.
  bool anneals = false;  // Whether to search combinations of the finalists and their `Start`s, in one entry point.
};

// By signature, the names of the fastest few candidates, from the fastest on. None is empty.
using Rankings = std::map<std::string, std::vector<std::string>>;

// Passes over candidates that do not compile or launch. It leaves garbage in scratch memory, state and outputs.
Rankings rank_candidates(PlanOnGpu& on_gpu, const std::vector<size_t>& entries, const Tuning& tuning,
                         const Progress& progress);

// $TACHY_TUNING_S, if it is set.
std::optional<double> tuning_seconds();

}  // namespace tachy::cuda
