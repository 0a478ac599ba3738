#include "backends/cuda/schedule.h"

#include <algorithm>
#include <map>

#include "backends/cuda/parallel.h"

namespace tachy::cuda {
namespace {

// Whether the step only appends to a cache where `reader` stands. A causal attention reads those rows after its wait.
bool appends_for(const Step& step, int buffer, const Step& reader) {
  const auto* attention = std::get_if<Attention>(&reader.work);
  if (!attention || !attention->causal || programs(step).empty()) return false;
  return std::ranges::all_of(programs(step), [&](const Program* program) {
    return std::ranges::all_of(program->stores, [&](const Program::Store& store) {
      return store.view.buffer != buffer ||
             (store.position && store.position->counts == attention->causal->position.counts &&
              store.position->base == 0);
    });
  });
}

// Any number of overlapping kernels may be unfinished when one starts. So one that reads a buffer early overlaps only
// if some launch since that buffer was written has waited for all before it.
void allow_overlaps(const std::vector<Step>& steps, std::vector<Launch>& launches) {
  std::map<int, std::vector<size_t>> unfinished;  // The steps that write each buffer.
  for (size_t i = 0; i < steps.size(); ++i) {
    Launch& launch = launches[i];
    const auto is_unsafe = [&](int buffer) {
      return !std::ranges::all_of(unfinished[buffer],
                                  [&](size_t j) { return appends_for(steps[j], buffer, steps[i]); });
    };
    launch.overlaps =
        i > 0 && !launch.calls_vendor() && !launch.would_crowd && std::ranges::none_of(launch.early_reads, is_unsafe);
    if (launch.overlaps && launch.early_groups && is_unsafe(*launch.early_groups)) {
      const size_t after_writer = unfinished[*launch.early_groups].back() + 1;
      launch.overlaps = after_writer < i;
      launches[after_writer].holds_next |= launch.overlaps;
    }
    if (!launch.overlaps) unfinished.clear();
    for (const View* view : writes(steps[i])) unfinished[view->buffer].push_back(i);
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
