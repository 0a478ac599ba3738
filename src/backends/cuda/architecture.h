// What each generation of NVIDIA's GPUs can do, and the GPUs that tachy knows by name.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "plan/cost.h"

namespace tachy::cuda {

// A release of CUDA.
struct Version {
  int major = 0;
  int minor = 0;

  auto operator<=>(const Version&) const = default;
  [[nodiscard]] std::string text() const;
};

struct Architecture {
  int capability = 0;  // 90 for sm_90.
  int64_t shared_per_multiprocessor = 0;
  Version least_nvrtc;
  bool fp8 = false;
  bool dependent_launch = false;
  bool clusters = false;
  bool wgmma = false;         // And the kernels that are built on it, which also use TMA.
  bool block_scaled = false;  // Tensor cores that apply the scales of NVFP4 and MXFP8.
  // About what a multiprocessor takes for one `mma.sync` of bf16 with float32 accumulators, to rank tilings by.
  double mma_cycles = 0;

  // The driver keeps 1 KB of a multiprocessor's shared memory for each block.
  [[nodiscard]] int64_t shared_per_block() const { return shared_per_multiprocessor - 1024; }
  // For NVRTC. The suffix "a" enables the instructions that later generations do not promise to keep.
  [[nodiscard]] std::string target() const;
  // The same GPU, held to what sm_89 has. Dependent launch stays, since it changes no kernel.
  [[nodiscard]] Architecture portable() const;
};

// One that the table lacks is taken to have only what all of its age have.
Architecture architecture_of(int capability);

struct NamedGpu {
  std::string_view name;  // As `tachy plan --gpu` takes it.
  std::string_view title;
  int capability = 0;
  int multiprocessors = 0;
  Peaks peaks;
};

// Ignores case, spaces and hyphens. Throws if there is none.
const NamedGpu& gpu_named(std::string_view name);

}  // namespace tachy::cuda
