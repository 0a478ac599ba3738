// Stand-ins for NVIDIA's libraries, so that the host's side of the CUDA back end is tested without a GPU. The driver's
// memory is the host's. It refuses what the real one would, and leaves computing to the test.
//
//   STAND_IN_GPU    "CAPABILITY MULTIPROCESSORS CUDA INTEGRATED FREE_MB", such as "87 16 12060 1 500"; any may be left
//                   off the end.
//
// The stand-in compiler's code is its target, a newline, and the source.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <sstream>
#include <string>

#include "backends/cuda/kernels/args.cuh"

namespace stand_in {

struct Gpu {
  int capability = 89;
  int multiprocessors = 128;
  int cuda = 13000;
  int integrated = 0;
  int64_t free_mb = 100'000;
};

inline Gpu gpu() {
  Gpu found;
  const char* text = std::getenv("STAND_IN_GPU");
  std::istringstream(text ? text : "") >> found.capability >> found.multiprocessors >> found.cuda >> found.integrated >>
      found.free_mb;
  return found;
}

struct Hooks {
  // Does a kernel's work, and returns how many nanoseconds that took; or a negative number for a fault, after which
  // `is_lost` is set.
  std::function<int64_t(const std::string& source, const tachy::device::Args& args)> kernel;
  bool is_lost = false;
  bool is_timing = false;  // From a stamp to the next wait. Nothing reads results meanwhile, so none need be computed.
  int64_t matmul_ns = 1'000'000;  // What cuBLASLt takes.
  int64_t matmuls = 0;            // How many it has run.
  float matmul_factor = 1;        // Any other makes it faulty.
};
Hooks& hooks();

// Runs the work, which returns its time as a kernel does, now or whenever the graph that is being captured runs.
void enqueue(std::function<int64_t()> work);

}  // namespace stand_in
