// A family is one kernel template: it offers the tilings with which it could run a step, and writes the chosen one.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/cuda.h"
#include "backends/cuda/launch.h"

namespace tachy::cuda {

inline constexpr int kSchedulers = 4;  // Of a multiprocessor. Each has its own warps, registers and tensor core.
inline constexpr int64_t kRegisterFile = 1 << 16;
inline constexpr int kWgmmaM = 64;
inline constexpr int kRowBytes = 128;       // Of a swizzled tile, and so of a step of K on Hopper.
inline constexpr double kSharedRate = 128;  // The bytes that shared memory gives in a cycle.

// A step, and where it is to run.
struct Task {
  const Plan& plan;
  const Step& step;
  const Gpu& gpu;
  Kernels kernels;
  int multiprocessors = gpu.multiprocessors;

  // What its kernels may use.
  [[nodiscard]] Architecture architecture() const {
    return kernels == Kernels::portable ? gpu.architecture().portable() : gpu.architecture();
  }
  [[nodiscard]] int64_t shared_limit() const { return architecture().shared_per_block(); }
  // The most blocks of a cluster. A slice of a GPU may have fewer multiprocessors than a cluster's usual limit.
  [[nodiscard]] int cluster_limit() const { return architecture().clusters ? std::min(8, multiprocessors) : 1; }
  // Those that clusters of so many blocks can fill. A cluster lies within one GPC, which leaves 12 of an H100's 132
  // idle.
  [[nodiscard]] int multiprocessors_for(int cluster) const {
    return multiprocessors - (cluster > 2 ? multiprocessors / 11 : 0);
  }
  // The rows of `domain` that the step must write.
  [[nodiscard]] Launch::Rows rows_of(const Shape& domain) const;
};

// Each family says what the numbers mean.
using Tiling = std::array<int, 8>;

struct Offer {
  Tiling tiling{};
  // A rough estimate, only to rank offers: for untuned shapes, and for which ones tuning tries. The families' constants
  // are in cycles unless they say otherwise; a `Rate` is a multiprocessor's bytes in a cycle.
  double cycles = 0;
};
using Offers = std::vector<Offer>;

struct Family {
  std::string_view name;
  Offers (*offer)(const Task&);
  Launch (*write)(const Task&, const Tiling&);
};

// A family for the steps that do `Work`. Its functions take a Task, or a struct that extends one.
template <class Work, auto kOffer, auto kWrite>
constexpr Family make_family(std::string_view name) {
  return {name,
          [](const Task& task) { return std::holds_alternative<Work>(task.step.work) ? kOffer({task}) : Offers{}; },
          [](const Task& task, const Tiling& tiling) { return kWrite({task}, tiling); }};
}

inline Offers only_tiling(const Task& /*task*/) { return Offers(1); }

extern const Family kRows;
extern const Family kResize;
extern const Family kRoutine;
extern const Family kMatmulVendor;
extern const Family kMatmulF32;
extern const Family kMatmulMma;
extern const Family kMatmulWgmma;
extern const Family kMatmulFewRows;
extern const Family kMatmulPacked;
extern const Family kAttentionVendor;
extern const Family kAttentionF32;
extern const Family kAttentionMma;
extern const Family kAttentionWgmma;
extern const Family kAttentionStacked;
extern const Family kAttentionSplit;
extern const Family kAttentionSplitL2;

// Runs an epilogue on dense bf16 results at the start of the step's own memory.
Launch write_vendor_epilogue(const Task& task, const Program& epilogue);

// Blocks that start early go wherever there is room, and may crowd onto the multiprocessors that fall idle first. Only
// timing shows whether one of the other ways is better: see `Launch::spreads` and `Launch::would_crowd`.
enum class Start : uint8_t { early, spread, late };

struct Candidate {
  const Family* family = nullptr;
  Offer offer;
  Start start = Start::early;

  // As "matmul_wgmma 2 128 1 1 1 6", perhaps followed by "spread" or "late".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] Launch write(const Task& task) const;
};
using Candidates = std::vector<Candidate>;

// The one of that name, with the start that the name gives. A tiling may have gained numbers since it was written down,
// or its ring may have another size; so failing that, the first that shares the most leading numbers, at least three.
std::optional<Candidate> find_named(const Candidates& candidates, std::string_view name);
// Every way to run the step, the most promising first. There is at least one.
Candidates candidates(const Task& task);
// The same, and then those of the slower and more general families.
Candidates candidates_and_fallbacks(const Task& task);

}  // namespace tachy::cuda
