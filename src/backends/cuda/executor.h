// A plan on the card, with one CUDA graph for each entry point.
#pragma once

#include <vector>

#include "backends/cuda/launcher.h"
#include "backends/cuda/schedule.h"
#include "backends/executor.h"

namespace tachy::cuda {

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const Plan& plan, const Options& options, const Chooser& choose, const Progress& progress);

  void write(int buffer, int64_t offset, std::span<const std::byte> bytes) override {
    memory_.write(buffer, offset, bytes);
  }
  void read(int buffer, int64_t offset, std::span<std::byte> bytes) override { memory_.read(buffer, offset, bytes); }

  void run(size_t entry) override;
  void run_step(size_t entry, size_t step) override;
  std::vector<StepTime> profile(size_t entry) override { return profile(entries_.at(entry).launches, kProfileRuns); }

  [[nodiscard]] int64_t kernel_count(size_t entry) const override { return entries_.at(entry).graph.kernels; }
  [[nodiscard]] Usage usage() const override;

  // For tuning and tests, which try other kernels for an entry point's steps.
  [[nodiscard]] Task task(const Step& step) const { return {plan_, step, card_, options_.kernels}; }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] std::vector<Launch> schedule(size_t entry, const Chooser& choose) const;
  Launcher& launcher() { return launcher_; }
  // Each step's median over so many runs. These two need the kernels loaded.
  std::vector<StepTime> profile(const std::vector<Launch>& launches, int runs);
  void replace(size_t entry, std::vector<Launch> launches);

 private:
  static constexpr int kProfileRuns = 15;

  struct Captured {
    Owned instance;
    int64_t kernels = 0;
  };
  struct Entry {
    std::vector<Launch> launches;
    Captured graph;
  };

  void set_up(const std::vector<Launch>& launches, const Progress& progress);
  Captured capture(const std::function<void()>& queue);

  const Plan& plan_;
  Options options_;
  Card card_;
  Owned stream_;
  Allocator allocator_;
  Memory memory_;
  Launcher launcher_;
  std::vector<Entry> entries_;
  int64_t captures_ = 0;
};

}  // namespace tachy::cuda
