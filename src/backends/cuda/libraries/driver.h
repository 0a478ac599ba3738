// The part of the CUDA driver's API that tachy uses.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "backends/cuda/architecture.h"
#include "backends/cuda/libraries/library.h"

namespace tachy::cuda {

// A stream, module, graph or the like.
using Handle = void*;
// A handle or memory, and the call that releases it.
using Owned = std::shared_ptr<void>;

inline constexpr int kOutOfMemory = 2;  // A status.

struct LaunchAttribute {
  enum Id : uint8_t { cluster = 4, dependent_launch = 6 };

  int id = 0;
  alignas(8) std::array<unsigned, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared_bytes = 0;
  Handle stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct Driver {
  Driver();

  Library library;
  Function<unsigned> init{library, "cuInit"};
  Function<int*> version{library, "cuDriverGetVersion"};
  Function<char*, int, int> device_name{library, "cuDeviceGetName"};
  Function<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  Function<Handle*, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Function<Handle> set_context{library, "cuCtxSetCurrent"};

  Function<size_t*, size_t*> memory_info{library, "cuMemGetInfo_v2"};
  Function<void**, size_t> allocate{library, "cuMemAlloc_v2"};
  Function<void*> free{library, "cuMemFree_v2"};
  Function<void**, size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Function<void*> free_pinned{library, "cuMemFreeHost"};
  Function<void*, const void*, size_t, Handle> copy{library, "cuMemcpyAsync"};
  Function<void*, unsigned char, size_t, Handle> fill{library, "cuMemsetD8Async"};
  Function<void*, int, unsigned, void*, const uint64_t*, const uint64_t*, const unsigned*, const unsigned*, int, int,
           int, int>
      encode_tensor_map{library, "cuTensorMapEncodeTiled"};

  Function<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Function<Handle> unload_module{library, "cuModuleUnload"};
  Function<Handle*, Handle, const char*> find_kernel{library, "cuModuleGetFunction"};
  Function<Handle, int, int> set_kernel_attribute{library, "cuFuncSetAttribute"};
  Function<int*, Handle, const LaunchConfig*> resident_clusters{library, "cuOccupancyMaxActiveClusters"};
  Function<const LaunchConfig*, Handle, void**, void**> launch{library, "cuLaunchKernelEx"};

  Function<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Function<Handle> destroy_stream{library, "cuStreamDestroy_v2"};
  Function<Handle> synchronize{library, "cuStreamSynchronize"};
  Function<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Function<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  Function<Handle, Handle*, size_t*> graph_nodes{library, "cuGraphGetNodes"};
  Function<Handle> destroy_graph{library, "cuGraphDestroy"};
  Function<Handle*, Handle, unsigned long long> instantiate{library, "cuGraphInstantiateWithFlags"};
  Function<Handle> destroy_instance{library, "cuGraphExecDestroy"};
  Function<Handle, Handle> upload_instance{library, "cuGraphUpload"};
  Function<Handle, Handle> launch_instance{library, "cuGraphLaunch"};

  Handle context = nullptr;  // The first GPU's primary one, which other libraries in the process share.
};

// Starts the driver on first use, and makes its context the calling thread's. Throws if there is no GPU.
const Driver& driver();

// The newest release of CUDA that the driver supports, if there is a GPU.
std::optional<Version> driver_version();

Owned own(Handle handle, const Function<Handle>& release);

// For a function that returns the new handle in its first argument.
Owned make(const auto& create, const Function<Handle>& release, auto... args) {
  Handle handle = nullptr;
  create(&handle, args...);
  return own(handle, release);
}

}  // namespace tachy::cuda
