// A plan's regions on the GPU, and the ways in and out of them.
#pragma once

#include <array>
#include <span>

#include "backends/cuda/libraries/driver.h"
#include "plan/plan.h"

namespace tachy::cuda {

struct MemoryInfo {
  int64_t free = 0;
  int64_t total = 0;
};

// Where the GPU shares the host's memory, the page cache counts as free, since the system gives it up on demand.
MemoryInfo memory_info();

// Counts what it hands out, to show that requests allocate nothing.
class Allocator {
 public:
  Owned on_gpu(int64_t bytes);
  // Host memory that kernels can address too.
  Owned pinned(int64_t bytes);

  [[nodiscard]] int64_t count() const { return count_; }

 private:
  int64_t count_ = 0;
};

// Small inputs gather in pinned memory and cross in one copy. Kernels write outputs straight to pinned memory.
class Memory {
 public:
  // Throws if the GPU has too little free.
  Memory(const Plan& plan, Handle stream, Allocator& allocator);

  [[nodiscard]] std::byte* address(int buffer) const;

  // Queues the copy of a buffer's source to its place.
  void upload(int buffer);
  void end_setup();

  void write(int buffer, int64_t offset, std::span<const std::byte> bytes);
  void read(int buffer, int64_t offset, std::span<std::byte> bytes);
  // Queues the copy of what was written to small inputs since the last call.
  void send_inputs();

 private:
  // Where the host finds the range; on the GPU unless it is a small input or an output.
  [[nodiscard]] std::byte* reach(int buffer, int64_t offset, int64_t bytes) const;

  const Plan& plan_;
  Handle stream_;
  std::array<Owned, kRegions> regions_;
  Owned inputs_;
  int64_t unsent_ = 0;  // The inputs have changed in this many bytes from the start.
  Owned staging_;
  int64_t staged_ = 0;
};

}  // namespace tachy::cuda
