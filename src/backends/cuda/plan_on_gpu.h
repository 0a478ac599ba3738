// A plan's memory on the GPU, and the means to run and time launches in it.
#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/launcher.h"
#include "backends/cuda/schedule.h"

namespace tachy::cuda {

class PlanOnGpu {
 public:
  struct Captured {
    Owned instance;
    int64_t kernels = 0;
  };

  // Allocates, but uploads nothing.
  PlanOnGpu(const Plan& plan, const Options& options);

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] Handle stream() const { return stream_.get(); }
  Memory& memory() { return memory_; }
  Launcher& launcher() { return *launcher_; }
  [[nodiscard]] Usage usage() const;

  [[nodiscard]] Task task(const Step& step) const { return {plan_, step, gpu_, options_.kernels}; }
  [[nodiscard]] std::vector<Launch> schedule(const std::vector<Step>& steps, const Chooser& choose) const {
    return cuda::schedule(plan_, steps, gpu_, options_, choose);
  }

  // These need the kernels loaded, and return when the GPU is idle.
  Captured capture(const std::vector<Launch>& launches);
  void run(const Captured& graph);
  void run_alone(Launch launch);
  void run_without_inputs(const Launch& launch);
  // For each launch, what it added to each of so many runs, from the least on.
  std::vector<std::vector<double>> time_ms(const std::vector<Launch>& launches, int runs);

  // Whether a kernel's fault has ended this process's use of the GPU.
  [[nodiscard]] bool is_lost() const { return driver().synchronize.attempt(stream_.get()) != 0; }
  // Unless it is lost, drops all kernels and whatever a failed one has left behind. Graphs must not outlive that.
  [[nodiscard]] bool recover();

 private:
  Captured capture(const std::function<void()>& queue);

  const Plan& plan_;
  Options options_;
  Gpu gpu_;
  Owned stream_;
  Allocator allocator_;
  Memory memory_;
  std::unique_ptr<Launcher> launcher_;
  int64_t captures_ = 0;
};

}  // namespace tachy::cuda
