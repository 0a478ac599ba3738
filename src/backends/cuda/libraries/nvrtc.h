// Finds a release of NVRTC that suits the GPU and its driver.
#pragma once

#include "backends/cuda/architecture.h"
#include "backends/cuda/libraries/library.h"

namespace tachy::cuda {

struct Nvrtc {
  using Strings = const char* const*;

  explicit Nvrtc(const std::string& file);

  [[nodiscard]] Version version() const;
  [[nodiscard]] bool knows(int capability) const;

  Library library;
  Function<void**, const char*, const char*, int, Strings, Strings> create{library, "nvrtcCreateProgram"};
  Function<void*, int, Strings> compile{library, "nvrtcCompileProgram"};
  Function<void*, size_t*> log_size{library, "nvrtcGetProgramLogSize"};
  Function<void*, char*> log{library, "nvrtcGetProgramLog"};
  Function<void*, size_t*> code_size{library, "nvrtcGetCUBINSize"};
  Function<void*, char*> code{library, "nvrtcGetCUBIN"};
  Function<void**> destroy{library, "nvrtcDestroyProgram"};
};

// The newest that is new enough for the architecture, and whose code the driver, if there is one, can load. Throws,
// naming what to install, if there is none.
const Nvrtc& nvrtc_for(int capability);

}  // namespace tachy::cuda
