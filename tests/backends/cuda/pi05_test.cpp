// π0.5 at its published widths, with SYNTHETIC weights.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <numeric>

#include "backends/cuda/embedded.h"
#include "backends/cuda/tuning/tuning_table.h"
#include "engine/sampling.h"
#include "nn/layers.h"
#include "plan/cost.h"
#include "plan/epilogue.h"
#include "registry/registry.h"
#include "support/files.h"
#include "support/pi05.h"
#include "support/tensors.h"

namespace tachy::cuda {
namespace {

struct Target {
  int capability;
  Precision precision;
  bool large;  // Three cameras, 200 tokens and 50 actions, instead of two, 48 and 10.
};

Graph three_layers(bool large) {
  pi05::Config config{.chunk = large ? 50 : 10, .steps = 2};
  config.vision.depth = config.language.depth = config.expert.depth = 3;
  const int64_t cameras = large ? 3 : 2;
  const int64_t tokens = large ? 200 : 48;
  return test::pi05_graph(config,
                          {.min_cameras = cameras, .max_cameras = cameras, .min_tokens = tokens, .max_tokens = tokens});
}

// Needs NVRTC, but no GPU.
std::vector<std::string> warnings(const Graph& graph, const PlanOptions& options, int capability) {
  return precompile(compile(graph, options), {"", capability, 132}, {}, no_progress);
}

using Compiles = testing::TestWithParam<Target>;

TEST_P(Compiles, WithoutSpillsOrWarnings) {
  const auto [capability, precision, large] = GetParam();
  EXPECT_THAT(warnings(three_layers(large), {.precision = precision}, capability), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(, Compiles,
                         testing::Values(Target{90, Precision::fp8, false}, Target{90, Precision::fp8, true},
                                         Target{90, Precision::bf16, false}, Target{90, Precision::bf16, true},
                                         Target{80, Precision::bf16, false}, Target{89, Precision::fp8, true},
                                         Target{90, Precision::int8, true}, Target{80, Precision::int8, false},
                                         Target{90, Precision::nvfp4, false}, Target{110, Precision::fp8, false},
                                         Target{120, Precision::fp8, true}, Target{87, Precision::int8, false},
                                         Target{100, Precision::bf16, false}),
                         [](const auto& info) {
                           return fmt::format("sm{}_{}_{}", info.param.capability, precision_name(info.param.precision),
                                              info.param.large ? "large" : "small");
                         });

// The general kernels would give the same actions, many times more slowly.
TEST(CompilesForHopper, NoLargeStepToAGeneralKernel) {
  const Gpu gpu{"", 90, 132};
  for (const Precision precision : {Precision::bf16, Precision::fp8, Precision::int8, Precision::mxfp4}) {
    const Plan plan = compile(three_layers(false), {.precision = precision});
    for (const Step& step : plan.entries[0].steps) {
      if (cost(step).operands == DType::f32) continue;
      const std::string first = candidates({plan, step, gpu, Kernels::best}).front().name();
      const auto* matmul = std::get_if<Matmul>(&step.work);
      if (matmul && matmul->w_scales && matmul->x.shape[0] <= kFewRows) {
        EXPECT_THAT(first, testing::StartsWith("matmul_mma")) << describe(step);
      } else {
        EXPECT_THAT(first, testing::Not(testing::ContainsRegex("_(f32|mma)"))) << describe(step);
      }
    }
  }
}

// A line whose tiling is not offered is ignored, so a change to a family's estimates could lose the tuning unseen.
TEST(CompilesPortably, WithTheTilingsThatTheTableNames) {
  const Gpu gpu{"", 90, 132};
  const std::string& table = embedded_files().at("sm90x132.txt");
  for (const Precision precision : {Precision::bf16, Precision::int8}) {
    const Plan plan = compile(three_layers(false), {.precision = precision});
    int tuned = 0;
    for (const Step& step : plan.entries[0].steps) {
      const Task task{plan, step, gpu, Kernels::portable};
      if (table.find(signature(task) + " = ") == std::string::npos) continue;
      ++tuned;
      const std::string line = fmt::format("{} = {}\n", signature(task), TuningTable(gpu).choose(task).name());
      EXPECT_NE(table.find(line), std::string::npos) << line;
    }
    EXPECT_GE(tuned, 30);
  }
}

TEST(CompilesCalibrated, WithoutSpillsOrWarnings) {
  const Graph graph = three_layers(false);
  std::vector<Site> sites = find_sites(before_rounding(graph));
  for (Site& site : sites) site.range = 10;
  EXPECT_THAT(warnings(graph, {.precision = Precision::fp8, .sites = sites}, 90), testing::IsEmpty());
  EXPECT_THAT(warnings(graph, {.precision = Precision::fp8, .sites = sites}, 89), testing::IsEmpty());
}

// Speed hardly matters in these, so they may spill.
TEST(CompilesInstruments, AtAll) {
  const Graph graph = three_layers(false);
  std::vector<Site> sites = find_sites(before_rounding(graph));
  EXPECT_NO_THROW(warnings(graph, {.sites = sites, .instrument = Instrument::ranges}, 90));
  for (size_t i = 0; i < sites.size(); i += 2) sites[i].range = 10;
  EXPECT_NO_THROW(
      warnings(graph, {.precision = Precision::fp8, .sites = sites, .instrument = Instrument::switches}, 90));
}

// What `calibrate` loads while it chooses a simulation's rules, and what it may choose.
TEST(CompilesSimulations, WithEveryRuleOfTheInput) {
  constexpr int64_t kDepth = 256;
  Graph graph;
  nn::RandomWeights source(1);
  graph.begin_entry("layers");
  Value x = graph.input("x", DType::f32, {1, 80, kDepth});
  for (size_t i = 0; i < kInputRuleNames.size(); ++i)
    x = silu(nn::project(x, nn::Weights(graph, source) / static_cast<int64_t>(i), kDepth));
  graph.output("y", x);
  std::vector<Site> sites = find_sites(before_rounding(graph));
  ASSERT_EQ(sites.size(), kInputRuleNames.size());
  for (size_t i = 0; i < sites.size(); ++i) {
    sites[i].precision = simulated(Format::nvfp4);
    sites[i].input_rule = static_cast<InputRule>(i);
    sites[i].block_ranges.assign(kDepth / 16, 1);
  }
  for (const Instrument instrument : {Instrument::none, Instrument::errors}) {
    EXPECT_NO_THROW(
        warnings(graph, {.precision = simulated(Format::nvfp4), .sites = sites, .instrument = instrument}, 90));
  }
}

TEST(CompilesBlockArithmetic, WithoutSpillsOrWarnings) {
  Graph graph;
  nn::RandomWeights source(1);
  graph.begin_entry("layer");
  graph.output("y", nn::project(nn::rms(graph.input("x", DType::f32, {1, 80, 1024}), 1e-6F),
                                nn::Weights(graph, source) / "w", 256));
  const PlanOptions options{.overrides = {{"*", simulated(Format::nvfp4)}}, .block_arithmetic = true};
  ASSERT_TRUE(std::get<Matmul>(compile(graph, options).entries[0].steps.back().work).x_scales);
  EXPECT_THAT(warnings(graph, options, 120), testing::IsEmpty());
}

TEST(CompilesNoFp8, ForAGpuWithoutIt) {
  for (const Precision precision : {Precision::fp8, Precision::mxfp8, Precision::nvfp4}) {
    EXPECT_THAT([&] { warnings(three_layers(false), {.precision = precision}, 80); }, test::FailsWith("bf16, int8"));
  }
}

TEST(CompilesTheDemo, WithoutSpillsOrWarnings) {
  const Graph graph = find_source(demo_folder()).open({})->blueprint().write();
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    EXPECT_THAT(warnings(graph, {.precision = precision}, 90), testing::IsEmpty());
  }
}

using EveryLength = testing::TestWithParam<Precision>;

// At full size the CPU would take hours, so the portable kernels stand in for it.
TEST_P(EveryLength, RepeatsAndAgreesWithThePortableKernels) {
  if (const auto reason = unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
  if (GetParam() == Precision::fp8 && !gpu().has_fp8()) GTEST_SKIP() << "the GPU has no FP8";
  const pi05::Config config;
  const RequestRange range{.max_cameras = 3};
  test::LoadedPi05 model(config, range, {.precision = GetParam()});
  const std::unique_ptr<Executor> portable = load(model.engine().plan(), {Kernels::portable, false}, no_progress);

  std::vector<uint8_t> pixels(1 << 18);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<uint8_t>(random_bits(1, i));
  ActionRequest request;
  for (int64_t cameras = 1; cameras <= range.max_cameras; ++cameras) {
    request.frames.push_back({200, 300, std::span(pixels).subspan(cameras * 1000, 200 * 300 * 3)});
    // Downwards, so that what a longer prompt left behind is there to be read by mistake.
    for (int64_t tokens = range.max_tokens; tokens >= 1; --tokens) {
      request.tokens.resize(tokens);
      std::iota(request.tokens.begin(), request.tokens.end(), tokens * 1000);
      request.noise = seeded_noise(tokens, config.chunk * config.action_width);
      const std::vector<float> actions = model.act(request);
      const std::vector<float> expected = model.act(request, *portable);
      ASSERT_EQ(actions, model.act(request)) << cameras << " cameras, " << tokens << " tokens";
      ASSERT_LT(
          test::error(test::Numbers(actions.begin(), actions.end()), test::Numbers(expected.begin(), expected.end())),
          GetParam() == Precision::fp8    ? 0.10
          : GetParam() == Precision::int8 ? 0.05
                                          : 0.02)
          << cameras << " cameras, " << tokens << " tokens";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryLength, testing::Values(Precision::bf16, Precision::fp8, Precision::int8),
                         [](const auto& info) { return std::string(precision_name(info.param)); });

}  // namespace
}  // namespace tachy::cuda
