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

// A step, and where it is to run.
struct Task {
  const Plan& plan;
  const Step& step;
  const Gpu& gpu;
  Kernels kernels;

  // What its kernels may use.
  [[nodiscard]] Architecture architecture() const {
    return kernels == Kernels::portable ? gpu.architecture().portable() : gpu.architecture();
  }
  [[nodiscard]] int64_t shared_limit() const { return architecture().shared_per_block(); }
  // The most blocks of a cluster. A slice of a GPU may have fewer multiprocessors than a cluster's usual limit.
  [[nodiscard]] int cluster_limit() const { return architecture().clusters ? std::min(8, gpu.multiprocessors) : 1; }
  // The rows of `domain` that the step must write.
  [[nodiscard]] Launch::Rows rows(const Shape& domain) const;
};

// Each family says what the numbers mean.
using Tiling = std::array<int, 8>;

struct Offer {
  Tiling tiling{};
  double cycles = 0;  // A rough estimate, only to rank offers: for untuned shapes, and for which ones tuning tries.
};

struct Family {
  std::string_view name;
  std::vector<Offer> (*offer)(const Task&);
  Launch (*write)(const Task&, const Tiling&);
};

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

struct Candidate {
  const Family* family = nullptr;
  Offer offer;

  // As "matmul_wgmma 2 128 1 1 1 6".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] Launch write(const Task& task) const;
};

// Every way to run the step, the most promising first. There is at least one.
std::vector<Candidate> candidates(const Task& task);
// The same, and then those of the slower and more general families.
std::vector<Candidate> candidates_and_fallbacks(const Task& task);

}  // namespace tachy::cuda
