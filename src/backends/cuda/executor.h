// A plan on the GPU, with one CUDA graph for each entry point.
#pragma once

#include <map>
#include <vector>

#include "backends/cuda/plan_on_gpu.h"
#include "backends/executor.h"

namespace tachy::cuda {

class CudaExecutor final : public Executor {
 public:
  CudaExecutor(const Plan& plan, const Options& options, Chooser choose, const Progress& progress);

  void write(int buffer, int64_t offset, std::span<const std::byte> bytes) override {
    on_gpu_.memory().write(buffer, offset, bytes);
  }
  void read(int buffer, int64_t offset, std::span<std::byte> bytes) override {
    on_gpu_.memory().read(buffer, offset, bytes);
  }

  void run(size_t entry) override { on_gpu_.run(entries_.at(entry).graph); }
  void run_step(size_t entry, size_t step) override { on_gpu_.run_alone(entries_.at(entry).launches.at(step)); }
  std::vector<StepTime> profile(size_t entry) override;

  [[nodiscard]] int64_t kernel_count(size_t entry) const override { return entries_.at(entry).graph.kernels; }
  [[nodiscard]] Usage usage() const override { return on_gpu_.usage(); }

  // As `cuda::tune`. Steps like those of an entry point that it has tuned before keep their kernels.
  std::filesystem::path tune(size_t entry, const Progress& progress);

 private:
  struct Entry {
    std::vector<Launch> launches;
    PlanOnGpu::Captured graph;
  };

  void set_up(const std::vector<Launch>& launches, const Progress& progress);
  void replace(size_t entry, std::vector<Launch> launches);

  PlanOnGpu on_gpu_;
  Chooser choose_;
  std::map<std::string, std::string> tuned_;  // The fastest candidate, by signature.
  std::vector<Entry> entries_;
};

}  // namespace tachy::cuda
