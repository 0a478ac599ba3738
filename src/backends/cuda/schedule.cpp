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
    launch.overlaps = i > 0 && !launch.calls_vendor() &&
                      std::ranges::none_of(launch.early_reads, [&](int buffer) { return unfinished.contains(buffer); });
    if (!launch.overlaps) unfinished.clear();
    for (const View* view : writes(steps[i])) unfinished.insert(view->buffer);
  }
}

int64_t knob(const char* name, int64_t usual) { return getenv(name) ? atoll(getenv(name)) : usual; }

// A chain of short steps leaves the memory idle while each waits for the one before. So every step asks L2 for an even
// share of the weights that come next, up to a distance that L2 can hold.
void add_prefetches(const Plan& plan, const std::vector<Step>& steps, std::vector<Launch>& launches) {
  const int64_t kDistance = knob("X_DISTANCE", 12) << 20;
  const int64_t kLargest = knob("X_LARGEST", 20) << 20;
  const int64_t kShare = knob("X_SHARE", 125);
  const int64_t kPerBlock = knob("X_BLOCK", 128);
  constexpr size_t kWindow = 10;
  constexpr size_t kRanges = 2;
  constexpr int64_t kPiece = 4096;

  // All the steps' weights as one stream; step i's are bytes [starts[i], starts[i + 1]).
  std::vector<int64_t> starts{0};
  for (const Step& step : steps) {
    const auto* matmul = std::get_if<Matmul>(&step.work);
    const bool streams = matmul && plan.buffers[matmul->w.buffer].region == Region::constant && matmul->w.offset == 0;
    const int64_t bytes = streams ? plan.buffers[matmul->w.buffer].bytes / kPiece * kPiece : 0;
    starts.push_back(starts.back() + bytes);
  }
  int64_t cursor = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    cursor = std::max(cursor, starts[i + 1]);
    if (starts[i + 1] - starts[i] > kLargest) continue;  // Its own weights would push the others out.
    const int64_t share = (starts[std::min(i + kWindow, steps.size())] - starts[i]) / int64_t{kWindow} * kShare / 100;
    const int64_t most = launches[i].grid[0] * launches[i].grid[1] * (kPerBlock << 10);
    const int64_t end = std::min({cursor + round_up(share, kPiece), cursor + most, starts[i + 1] + kDistance, starts.back()});
    while (cursor < end && launches[i].prefetch.size() < kRanges) {
      const size_t owner = std::ranges::upper_bound(starts, cursor) - starts.begin() - 1;
      const int64_t bytes = std::min(end, starts[owner + 1]) - cursor;
      launches[i].prefetch.push_back({{std::get<Matmul>(steps[owner].work).w.buffer, cursor - starts[owner]}, bytes});
      cursor += bytes;
    }
  }
}

}  // namespace

std::vector<Launch> schedule(const Plan& plan, const std::vector<Step>& steps, const Card& card, const Options& options,
                             const Chooser& choose) {
  std::vector<Launch> launches(steps.size());
  parallel_for(std::ssize(steps), [&](int64_t i) {
    const Task task{plan, steps[i], card, options.kernels};
    launches[i] = choose(task).write(task);
  });
  // The set-up writes the constants that kernels read early.
  if (card.capability < 90 || &steps == &plan.setup) return launches;
  if (options.dependent_launch) allow_overlaps(steps, launches);
  if (options.kernels == Kernels::best) add_prefetches(plan, steps, launches);
  return launches;
}

}  // namespace tachy::cuda
