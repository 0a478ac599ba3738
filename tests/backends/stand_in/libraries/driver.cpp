// libcuda.so.1. Its limits are from NVIDIA's programming guide, and not from tachy's own table.
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kIllegalAddress = 700;
constexpr size_t kTotalBytes = size_t{128} << 30;

struct Kernel {
  std::string source;
  unsigned shared_allowed = 48 << 10;
};

struct Attribute {
  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct Config {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  const Attribute* attributes;
  unsigned attribute_count;

  // Zero if it is not given.
  [[nodiscard]] unsigned attribute(int id) const {
    const auto* found = std::ranges::find(attributes, attributes + attribute_count, id, &Attribute::id);
    return found == attributes + attribute_count ? 0 : found->value[0];
  }
  [[nodiscard]] unsigned cluster() const { return attribute(4); }
  [[nodiscard]] bool overlaps() const { return attribute(6) != 0; }
};

using Graph = std::vector<std::function<int64_t()>>;

struct State {
  std::map<const char*, size_t> allocations;
  std::map<void*, int64_t> on_gpu;  // Those of them that are not pinned.
  Graph* capturing = nullptr;
  uint64_t clock_ns = 0;
  std::string refusal;
};

State& state() {
  static State instance;
  return instance;
}

int refuse(std::string why) {
  state().refusal = std::move(why);
  return kInvalidValue;
}

unsigned shared_limit() {
  static const std::map<int, unsigned> kilobytes{{80, 163}, {87, 163}, {90, 227}, {100, 227}, {103, 227}, {110, 227}};
  const auto found = kilobytes.find(gpu().capability);
  return (found == kilobytes.end() ? 99 : found->second) << 10;
}

bool is_allocated(const void* address, size_t bytes) {
  const auto* start = static_cast<const char*>(address);
  const auto after = state().allocations.upper_bound(start);
  return after != state().allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

int allocate(void** address, size_t bytes) {
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*address == MAP_FAILED) return kOutOfMemory;
  state().allocations[static_cast<char*>(*address)] = bytes;
  return 0;
}

int release(void* address) {
  return munmap(address, state().allocations.extract(static_cast<char*>(address)).mapped());
}

void perform(const std::function<int64_t()>& work) {
  if (hooks().is_lost) return;
  const int64_t ns = work();
  hooks().is_lost = ns < 0;
  state().clock_ns += ns;
}

int check(const Config& config, const Kernel& kernel) {
  if (config.grid[0] == 0 || config.grid[0] > INT32_MAX || config.grid[1] == 0 || config.grid[1] > 65535) {
    return refuse("the grid is out of range");
  }
  if (config.block[0] == 0 || config.block[0] > 1024) return refuse("the block is out of range");
  if (config.shared_bytes > kernel.shared_allowed) return refuse("more shared memory than was asked for");
  if (gpu().capability < 90 && (config.cluster() > 0 || config.overlaps())) return refuse("the attribute needs sm_90");
  if (std::cmp_greater(config.cluster(), std::min(gpu().multiprocessors, 8))) return refuse("the cluster is too large");
  if (config.cluster() > 0 && config.grid[0] % config.cluster() != 0) return refuse("the grid is no whole clusters");
  return 0;
}

}  // namespace

Hooks& hooks() {
  static Hooks instance;
  return instance;
}

void enqueue(std::function<int64_t()> work) {
  if (!state().capturing) return perform(work);
  state().capturing->push_back(std::move(work));
}

extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }
int cuDevicePrimaryCtxRetain(void** /*context*/, int /*device*/) { return 0; }
int cuCtxSetCurrent(void* /*context*/) { return 0; }

int cuGetErrorString(int status, const char** text) {
  *text = status == kIllegalAddress ? "an illegal memory access was encountered" : state().refusal.c_str();
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = gpu().cuda;
  return 0;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "Stand-in", size);
  return 0;
}

int cuDeviceGetAttribute(int* value, int which, int /*device*/) {
  const Gpu own = gpu();
  const std::map<int, int> attributes{
      {16, own.multiprocessors}, {18, own.integrated}, {75, own.capability / 10}, {76, own.capability % 10}};
  if (!attributes.contains(which)) return refuse("an unknown attribute");
  *value = attributes.at(which);
  return 0;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  int64_t left = gpu().free_mb << 20;
  for (const auto& [address, bytes] : state().on_gpu) left -= bytes;
  *free = std::max<int64_t>(left, 0);
  *total = kTotalBytes;
  return 0;
}

int cuMemAlloc_v2(void** address, size_t bytes) {
  const int status = allocate(address, bytes);
  if (status == 0) state().on_gpu[*address] = static_cast<int64_t>(bytes);
  return status;
}

int cuMemFree_v2(void* address) {
  state().on_gpu.erase(address);
  return release(address);
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) { return allocate(address, bytes); }
int cuMemFreeHost(void* address) { return release(address); }

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* /*stream*/) {
  if (!is_allocated(to, bytes) && !is_allocated(from, bytes)) return refuse("a copy outside the GPU's memory");
  std::memcpy(to, from, bytes);
  return 0;
}

int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* /*stream*/) {
  if (!is_allocated(to, bytes)) return refuse("a fill outside the GPU's memory");
  std::memset(to, value, bytes);
  return 0;
}

int cuTensorMapEncodeTiled(void* /*map*/, int /*type*/, unsigned rank, void* data, const uint64_t* sizes,
                           const uint64_t* strides, const unsigned* box) {
  if (gpu().capability < 90) return refuse("tensor maps need sm_90");
  if (reinterpret_cast<uintptr_t>(data) % 16 != 0) return refuse("a tensor map's data is not aligned");
  for (unsigned axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0 || box[axis] == 0 || box[axis] > 256 || (axis > 0 && strides[axis - 1] % 16 != 0)) {
      return refuse("a tensor map is out of range");
    }
  }
  return 0;
}

// Of a real compiler's code it reads nothing.
int cuModuleLoadData(Kernel** module, const char* code) {
  const std::string_view text(code);
  if (text.starts_with("sm_") && std::strtol(code + 3, nullptr, 10) != gpu().capability) {
    return refuse("the code is for another GPU");
  }
  *module = new Kernel{std::string(text.substr(text.find('\n') + 1))};
  return 0;
}

int cuModuleUnload(Kernel* module) {
  delete module;
  return 0;
}

int cuModuleGetFunction(Kernel** function, Kernel* module, const char* /*name*/) {
  *function = module;
  return 0;
}

int cuFuncSetAttribute(Kernel* kernel, int which, int value) {
  constexpr int kSharedBytes = 8;
  if (which != kSharedBytes) return 0;
  if (std::cmp_greater(value, shared_limit())) return refuse("more shared memory than the GPU has");
  kernel->shared_allowed = value;
  return 0;
}

int cuOccupancyMaxActiveClusters(int* count, Kernel* kernel, const Config* config) {
  *count = gpu().multiprocessors / static_cast<int>(std::max(config->cluster(), 1U));
  return check(*config, *kernel);
}

int cuLaunchKernelEx(const Config* config, Kernel* kernel, void** parameters, void** /*extra*/) {
  if (const int status = check(*config, *kernel)) return status;
  const auto& args = *static_cast<const tachy::device::Args*>(*parameters);
  if (std::ranges::any_of(args.pointers, [](void* pointer) { return pointer && !is_allocated(pointer, 0); })) {
    return refuse("a pointer outside the GPU's memory");
  }
  enqueue([kernel, args]() -> int64_t {
    if (args.stamp) *args.stamp = state().clock_ns;
    hooks().is_timing |= args.stamp != nullptr;
    return hooks().kernel ? hooks().kernel(kernel->source, args) : 1000;
  });
  return 0;
}

int cuStreamCreate(void** /*stream*/, unsigned /*flags*/) { return 0; }
int cuStreamDestroy_v2(void* /*stream*/) { return 0; }

int cuStreamSynchronize(void* /*stream*/) {
  hooks().is_timing = false;
  return hooks().is_lost ? kIllegalAddress : 0;
}

int cuStreamBeginCapture_v2(void* /*stream*/, int /*mode*/) {
  if (state().capturing) return refuse("a capture is under way");
  state().capturing = new Graph;
  return 0;
}

int cuStreamEndCapture(void* /*stream*/, Graph** graph) {
  *graph = std::exchange(state().capturing, nullptr);
  return 0;
}

int cuGraphGetNodes(Graph* graph, void** /*nodes*/, size_t* count) {
  *count = graph->size();
  return 0;
}

int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long /*flags*/) {
  *instance = new Graph(*graph);
  return 0;
}

int cuGraphDestroy(Graph* graph) {
  delete graph;
  return 0;
}

int cuGraphExecDestroy(Graph* instance) { return cuGraphDestroy(instance); }
int cuGraphUpload(Graph* /*instance*/, void* /*stream*/) { return 0; }

int cuGraphLaunch(Graph* instance, void* /*stream*/) {
  std::ranges::for_each(*instance, perform);
  return 0;
}
}

}  // namespace stand_in
