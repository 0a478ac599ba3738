// What every back end offers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "plan/plan.h"

namespace tachy {

struct StepTime {
  std::string kernel;  // What ran the step.
  double ms = 0;
};

struct Usage {
  std::string device;        // The GPU's or the processor's name.
  int64_t device_bytes = 0;  // Memory in use on the GPU, the driver's own included; 0 on the CPU.
  int64_t compilations = 0;  // These three count up from the start; a request must leave them alone.
  int64_t captures = 0;
  int64_t allocations = 0;
};

// A plan that is loaded on a device, with its set-up done. The plan must outlive it. One thread uses it at a time.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  // Copy to and from a buffer of any region but the set-up's, starting at byte `offset`. What is written from
  // page-locked memory must stay as it is until the next run has ended.
  virtual void write(int buffer, int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(int buffer, int64_t offset, std::span<std::byte> bytes) = 0;

  // Returns when the outputs can be read.
  virtual void run(size_t entry) = 0;
  virtual void run_step(size_t entry, size_t step) = 0;
  // Runs the entry point on its current inputs, and says what each step added to its time.
  virtual std::vector<StepTime> profile(size_t entry) = 0;

  [[nodiscard]] virtual int64_t kernel_count(size_t entry) const = 0;
  [[nodiscard]] virtual Usage usage() const = 0;
};

}  // namespace tachy
