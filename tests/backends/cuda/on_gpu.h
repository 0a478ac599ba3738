// Compares a graph's steps on the GPU, under any of their tilings, with the CPU back end.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "backends/cuda/executor.h"
#include "support/run.h"
#include "tasks/policy/action_model.h"

namespace tachy::cuda {

struct Mode {
  std::string name;
  Precision precision;
  Kernels kernels;
  bool static_scales = false;

  [[nodiscard]] PlanOptions plan_options(const Graph& graph) const {
    PlanOptions options{.precision = precision, .block_scales = kernels != Kernels::vendor};
    if (static_scales) options.sites = find_sites(before_rounding(graph));
    // Every third saturates, and the others are far from it.
    for (size_t i = 0; i < options.sites.size(); ++i) options.sites[i].range = i % 3 == 1 ? 0.25F : 200;
    return options;
  }
};

inline const Mode kFp32{"fp32", Precision::fp32, Kernels::best};
inline const Mode kBf16{"bf16", Precision::bf16, Kernels::best};
inline const Mode kFp8{"fp8", Precision::fp8, Kernels::best};
inline const Mode kPortableBf16{"portable_bf16", Precision::bf16, Kernels::portable};
inline const Mode kPortableFp8{"portable_fp8", Precision::fp8, Kernels::portable};
inline const Mode kStaticFp8{"static_fp8", Precision::fp8, Kernels::best, true};
inline const Mode kPortableStaticFp8{"portable_static_fp8", Precision::fp8, Kernels::portable, true};
inline const Mode kInt8{"int8", Precision::int8, Kernels::best};
inline const Mode kMxfp8{"mxfp8", Precision::mxfp8, Kernels::best};
inline const Mode kNvfp4{"nvfp4", Precision::nvfp4, Kernels::best};
inline const Mode kMxfp4{"mxfp4", Precision::mxfp4, Kernels::best};
inline const Mode kPortableInt8{"portable_int8", Precision::int8, Kernels::portable};
inline const Mode kPortableMxfp8{"portable_mxfp8", Precision::mxfp8, Kernels::portable};
inline const Mode kPortableMxfp4{"portable_mxfp4", Precision::mxfp4, Kernels::portable};
inline const Mode kVendorFp8{"vendor_fp8", Precision::fp8, Kernels::vendor};

using Filter = std::function<bool(const Candidate&)>;

// Any of a step's candidates, by chance but the same in every run; a `preferred` one, if it has such.
inline test::Loader any_candidate(const Options& options, uint32_t seed, const Filter& preferred = {}) {
  return [=](const Plan& plan, const Progress& progress) {
    const Chooser choose = [=](const Task& task) {
      std::vector<Candidate> all = candidates(task);
      if (preferred && std::ranges::any_of(all, preferred)) std::erase_if(all, std::not_fn(preferred));
      return all[random_bits(seed, writes(task.step).front()->buffer) % all.size()];
    };
    return std::make_unique<CudaExecutor>(plan, options, choose, progress);
  };
}

inline void expect_as_on_cpu(const Graph& graph, const std::vector<test::Inputs>& inputs, const Mode& mode,
                             uint32_t seed, const Filter& preferred = {}) {
  const test::Runner gpu(graph, any_candidate({mode.kernels}, seed, preferred), mode.plan_options(graph));
  const test::Runner serial(graph, any_candidate({mode.kernels, false}, seed, preferred), mode.plan_options(graph));
  const test::Runner cpu(graph, cpu::load, mode.plan_options(graph));
  for (size_t entry = 0; entry < inputs.size(); ++entry) {
    const test::Outputs outputs = gpu.run(inputs[entry], entry);
    EXPECT_EQ(outputs, serial.run(inputs[entry], entry)) << "overlapping kernels changed the bits";
    // Step by step, a write to the wrong place would be undone unseen.
    EXPECT_LE(test::error(outputs, cpu.run(inputs[entry], entry)), error_limit(mode.precision));
  }
  // This comes last, as it gives the GPU the CPU's state.
  for (size_t entry = 0; entry < inputs.size(); ++entry) {
    gpu.write(inputs[entry], entry);
    cpu.write(inputs[entry], entry);
    if (const auto difference = first_difference(gpu.plan(), entry, cpu.executor(), gpu.executor())) {
      std::string kernels;
      int step = 0;
      for (const StepTime& time : gpu.executor().profile(entry))
        kernels += fmt::format("\n{}: {}", step++, time.kernel);
      ADD_FAILURE() << "with seed " << seed << ", " << *difference << kernels;
    }
  }
}

template <class Case>
class OnGpu : public testing::TestWithParam<std::tuple<Mode, Case>> {
 protected:
  void SetUp() override {
    if (const auto reason = unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
    const std::array needs_fp8{Precision::fp8, Precision::mxfp8, Precision::nvfp4};
    if (std::ranges::count(needs_fp8, mode().precision) > 0 && !gpu().has_fp8()) GTEST_SKIP() << "the GPU has no FP8";
  }
  [[nodiscard]] const Mode& mode() const { return std::get<0>(this->GetParam()); }
};

}  // namespace tachy::cuda
