// Puts launches on a stream: loads their kernels, and turns their buffers into addresses.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cuda/cuda.h"
#include "backends/cuda/launch.h"
#include "backends/cuda/libraries/cublaslt.h"
#include "backends/cuda/libraries/cudnn.h"
#include "backends/cuda/memory.h"

namespace tachy::cuda {

class Launcher {
 public:
  Launcher(const Gpu& gpu, const Memory& memory, Handle stream, Allocator& allocator);

  // Compiles those kernels of the lists that are not loaded yet.
  void load(const std::vector<std::vector<Launch>>& lists, const Progress& progress);

  // `stamp`, if given, is memory on the GPU that receives the time in ns at which the step could start.
  void queue(const Launch& launch, uint64_t* stamp = nullptr) const;
  // Waits for all that is queued. Throws if a kernel failed, or has ever given up waiting: state may be garbage since.
  void finish() const;

  // Whether the mailbox is all zeros, as every kernel must leave it.
  [[nodiscard]] bool is_mailbox_clear() const;

  // Whether a loaded kernel compiled without a warning, such as for a spill.
  [[nodiscard]] bool is_clean(const Launch& launch) const;
  [[nodiscard]] int64_t compilations() const { return compilations_; }

 private:
  struct Kernel {
    Owned module;
    Handle function = nullptr;
    bool clean = false;
  };

  void queue_kernel(const Launch& launch, bool overlaps, uint64_t* stamp) const;
  [[nodiscard]] std::byte* address(Launch::Address address) const;

  int capability_;
  int64_t spread_bytes_;
  const Memory& memory_;
  Handle stream_;
  Allocator& allocator_;
  Owned timed_out_;
  unsigned patience_us_;
  std::optional<CublasLt> cublaslt_;
  std::optional<Cudnn> cudnn_;
  // Whichever step runs has the last. Graphs that were captured before it grew still use the others.
  std::vector<Owned> own_memory_;
  int64_t own_bytes_ = 0;
  int64_t mailbox_bytes_;
  Owned mailbox_;
  std::unordered_map<std::string, Kernel> kernels_;  // By source.
  int64_t compilations_ = 0;
};

// A launch that does nothing but take a stamp.
Launch stamp_launch(const Plan& plan);

// Each kernel of the lists once, in the order of first use.
std::vector<const Launch*> distinct_kernels(const std::vector<std::vector<Launch>>& lists);

}  // namespace tachy::cuda
