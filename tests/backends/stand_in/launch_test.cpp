// What the driver would refuse, on every architecture and from the smallest slice of a GPU up. Weights are SYNTHETIC.
#include <gmock/gmock.h>

#include <set>

#include "backends/cuda/compiler.h"
#include "backends/cuda/plan_on_gpu.h"
#include "backends/cuda/tuning/tuning_table.h"
#include "backends/stand_in/emulator.h"
#include "support/files.h"
#include "support/pi05.h"

namespace tachy::cuda {
namespace {

using Launches = OnStandIn;

// π0.5 at its published widths.
Plan two_layers(Precision precision) {
  pi05::Config config{.chunk = 50, .steps = 1};
  config.vision.depth = config.language.depth = config.expert.depth = 2;
  const RequestRange range{.min_cameras = 2, .max_cameras = 2, .min_tokens = 64, .max_tokens = 64};
  return compile(test::pi05_graph(config, range), {.precision = precision});
}

TEST_F(Launches, FitEveryArchitectureAndSize) {
  setenv("TACHY_CHECK_KERNELS", "never", 1);
  for (const Precision precision : {Precision::bf16, Precision::int8, Precision::mxfp4}) {
    const Plan plan = two_layers(precision);
    for (const int capability : {80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121}) {
      for (const int multiprocessors : {1, 4, 12, 20, 132, 170}) {
        use_gpu(capability, multiprocessors);
        EXPECT_NO_THROW(load(plan, {}, no_progress)->run(0)) << capability << " x " << multiprocessors;
      }
    }
  }
}

// A first load may try any of them.
TEST_F(Launches, OfTheLargestCandidatesFitToo) {
  const Plan plan = two_layers(Precision::int8);
  for (const auto& [capability, multiprocessors] :
       {std::pair{87, 4}, {89, 128}, {90, 2}, {90, 16}, {110, 20}, {120, 170}}) {
    use_gpu(capability, multiprocessors);
    PlanOnGpu gpu(plan, {});
    std::set<std::string> seen;
    for (const Step& step : plan.entries[0].steps) {
      if (!seen.insert(signature(gpu.task(step))).second) continue;
      std::vector<Launch> all;
      for (const Candidate& each : candidates_and_fallbacks(gpu.task(step))) all.push_back(each.write(gpu.task(step)));
      const std::vector largest{std::ranges::max(all, {}, &Launch::shared_bytes),
                                std::ranges::max(all, {}, &Launch::cluster),
                                std::ranges::max(all, {}, &Launch::threads), std::ranges::min(all, {}, &Launch::grid)};
      EXPECT_NO_THROW({
        gpu.launcher().load({largest}, no_progress);
        gpu.capture(largest);
      }) << capability
         << " x " << multiprocessors << ", " << step.name;
    }
  }
}

TEST_F(Launches, PastALimitAreRefusedByTheStandIn) {
  use_gpu(89, 128);
  const Plan plan;
  PlanOnGpu gpu(plan, {});
  Launch launch = stamp_launch(plan);
  launch.shared_bytes = 100 << 10;
  EXPECT_THAT([&] { gpu.launcher().load({{launch}}, no_progress); }, test::FailsWith("more shared memory"));
  launch.shared_bytes = 99 << 10;
  launch.grid[0] = launch.cluster = 2;
  gpu.launcher().load({{launch}}, no_progress);
  EXPECT_THAT([&] { gpu.run_alone(launch); }, test::FailsWith("needs sm_90"));
}

TEST_F(Launches, OfPortableKernelsAreAnRtx4090sOnAnyGpu) {
  const Plan plan = two_layers(Precision::int8);
  for (const int capability : {80, 90, 110}) {
    const Gpu gpu{"", capability, 132};
    for (const Step& step : plan.entries[0].steps) {
      const Task task{plan, step, gpu, Kernels::portable};
      for (const Candidate& candidate : candidates(task)) {
        const Launch launch = candidate.write(task);
        ASSERT_TRUE(launch.shared_bytes <= 99 << 10 && launch.cluster == 1 && launch.maps.empty()) << launch.name;
      }
    }
  }
}

TEST_F(Launches, AreCompiledForAnArchitecturesOwnInstructions) {
  const Launch launch = stamp_launch({});
  const auto target = [&](int capability) {
    const std::string code = compile_kernels({&launch}, capability, no_progress).front().code;
    return code.substr(0, code.find('\n'));
  };
  for (const int capability : {80, 86, 87, 88, 89}) EXPECT_EQ(target(capability), fmt::format("sm_{}", capability));
  for (const int capability : {90, 100, 103, 110, 120, 121})
    EXPECT_EQ(target(capability), fmt::format("sm_{}a", capability));
}

// A Jetson's driver counts the page cache as used.
TEST_F(Launches, HaveTheHostsAvailableMemoryWhereTheyShareIt) {
  const Plan plan;
  setenv("STAND_IN_GPU", "110 20 13000 1 3", 1);
  EXPECT_NO_THROW(load(plan, {}, no_progress));
  Plan large;
  large.region_bytes.at(static_cast<size_t>(Region::scratch)) = int64_t{1} << 40;
  EXPECT_THAT([&] { PlanOnGpu(large, {}); }, test::FailsWith("too little GPU memory"));
  EXPECT_NO_THROW(PlanOnGpu(plan, {}));
  setenv("STAND_IN_GPU", "120 170 13000 0 3", 1);
  EXPECT_THAT([&] { PlanOnGpu(plan, {}); }, test::FailsWith("too little GPU memory"));
}

}  // namespace
}  // namespace tachy::cuda
