#include "backends/cuda/schedule.h"

#include <algorithm>
#include <set>

#include "backends/cuda/parallel.h"

namespace tachy::cuda {
namespace {

// Any number of overlapping kernels may be unfinished when one starts. So one that reads a buffer early overlaps only
// if some launch since that buffer was written has waited for all before it.
void allow_overlaps(const std::vector<Step>& steps, std::vector<Launch>& launches) {
  std::set<int> unfinished;
  for (size_t i = 0; i < steps.size(); ++i) {
    Launch& launch = launches[i];
    launch.overlaps = i > 0 && !launch.calls_vendor() && !launch.would_crowd &&
                      std::ranges::none_of(launch.early_reads, [&](int buffer) { return unfinished.contains(buffer); });
    if (!launch.overlaps) unfinished.clear();
    for (const View* view : writes(steps[i])) unfinished.insert(view->buffer);
  }
}

}  // namespace

std::vector<Launch> schedule(const Plan& plan, const std::vector<Step>& steps, const Gpu& gpu, const Options& options,
                             const Chooser& choose) {
  std::vector<Launch> launches(steps.size());
  parallel_for(std::ssize(steps), [&](int64_t i) {
    const Task task{plan, steps[i], gpu, options.kernels};
    launches[i] = choose(task).write(task);
  });
  // The set-up writes the constants that kernels read early.
  if (options.dependent_launch && gpu.architecture().dependent_launch && &steps != &plan.setup)
    allow_overlaps(steps, launches);
  return launches;
}

}  // namespace tachy::cuda
