// From a kernel's source to machine code, by NVRTC and through a cache on disk.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/launch.h"
#include "core/progress.h"

namespace tachy::cuda {

struct Binary {
  std::string code;
  std::string warnings;  // Spills among them.
};

// In parallel. Sources may include the embedded headers. A cache that is damaged or cannot be written costs only time.
std::vector<Binary> compile_kernels(const std::vector<const Launch*>& launches, int capability,
                                    const Progress& progress);

// The same, but a kernel that does not compile gets no code.
std::vector<Binary> try_compile(const std::vector<const Launch*>& launches, int capability, const Progress& progress);

// A digest of all but a kernel's source that decides its code. Throws if no NVRTC suits the GPU.
std::string compiler_digest(int capability);

}  // namespace tachy::cuda
