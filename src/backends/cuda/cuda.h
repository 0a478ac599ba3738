// The CUDA back end. NVIDIA's libraries are opened on first use, so a program starts without them.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "backends/cuda/architecture.h"
#include "backends/executor.h"
#include "core/error.h"
#include "core/progress.h"

namespace tachy::cuda {

// Which kernels a plan may use.
enum class Kernels : uint8_t {
  best,      // Whichever the tuning table names.
  portable,  // Only those that fit in what sm_89 has.
  vendor,    // cuBLASLt and cuDNN wherever they apply: the baseline.
};

struct Options {
  Kernels kernels = Kernels::best;
  bool dependent_launch = true;  // Overlap neighbouring kernels where the GPU can. It never changes a result.
};

struct Gpu {
  std::string name;
  int capability = 0;  // 90 for sm_90.
  int multiprocessors = 0;
  bool is_integrated = false;  // Whether it shares the host's memory, as on a Jetson.

  [[nodiscard]] Architecture architecture() const { return architecture_of(capability); }
  [[nodiscard]] bool has_fp8() const { return architecture().fp8; }
};

// Why there is no GPU to run on, or nothing if there is one.
std::optional<std::string> unavailable();
// The first visible GPU. Throws if there is none.
Gpu gpu();
// What the driver's own copy on the GPU reads and writes, as measured now.
double copy_bytes_per_ms();

// Whether to try a plan with `PlanOptions::block_arithmetic`: the GPU and cuBLASLt have it, and loading would check it.
bool has_block_arithmetic(const Options& options);

// Every kernel that could run some step has failed its check.
class NoRightKernel : public Error {
 public:
  using Error::Error;
};

// Throws if the plan uses a number format that the GPU lacks.
void check_formats(const Plan& plan, const Gpu& gpu);

// Compiles the plan's kernels or finds them on disk, runs its set-up, and captures a graph for each entry point. On
// a GPU for which no tuning table ships, it first checks and times the kernels, once; see first_load.h.
std::unique_ptr<Executor> load(const Plan& plan, const Options& options, const Progress& progress);

// Compiles the kernels that `load` would use on such a GPU; needs NVRTC but no GPU. Returns the compiler's warnings,
// spills among them.
std::vector<std::string> precompile(const Plan& plan, const Gpu& gpu, const Options& options, const Progress& progress);

// Times the costly steps' candidate kernels inside the entry point, on the inputs that `executor` (from
// `load`) holds, and records the fastest in the user's tuning table. Returns that file's path.
std::filesystem::path tune(Executor& executor, size_t entry, const Progress& progress);

// What `tachy doctor` prints.
struct Finding {
  std::string subject;
  std::string text;
  bool is_problem = false;
};
std::vector<Finding> diagnose();

}  // namespace tachy::cuda
