// Cosmos3 and its convolutions, with SYNTHETIC weights. Compiling needs NVRTC, and the rest a GPU.
#include <gmock/gmock.h>

#include "backends/cuda/on_gpu.h"
#include "graph/ops.h"
#include "models/cosmos3/network.h"

namespace tachy::cuda {
namespace {

std::vector<std::string> warnings(int capability, Precision precision) {
  nn::RandomWeights weights(1, 1);
  const Graph graph = cosmos3::write_graph(weights, {.depth = 2}, {{}, cosmos3::domain_named("av"), {0}});
  return precompile(compile(graph, {.precision = precision}), {"", capability, 132}, {}, no_progress);
}

TEST(CompilesCosmos3, WithoutSpills) {
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    EXPECT_THAT(warnings(90, precision), testing::IsEmpty()) << precision_name(precision);
  }
}

TEST(CompilesCosmos3, WithoutSpillsInFloat32) { EXPECT_THAT(warnings(90, Precision::fp32), testing::IsEmpty()); }

TEST(CompilesCosmos3, ForThePortableKernels) { EXPECT_NO_THROW(warnings(89, Precision::fp8)); }

using Convolutions = OnGpu<int>;

// Channels that fill no step of a ring, and taps that reach past both ends, by less and by more than a tile.
TEST_P(Convolutions, RunAsOnTheCpu) {
  const int64_t channels = std::get<1>(GetParam());
  const std::vector<int64_t> taps{-900, -301, -1, 0, 2, 77};
  const test::Inputs inputs{{"x", test::uniform(1, {3, 7, 37, channels})}};
  nn::RandomWeights source(1);
  Graph graph;
  graph.begin_entry("test");
  const nn::Weights w(graph, source);
  const Value x = graph.input("x", DType::f32, inputs.at("x").shape);
  const Value product = convolve(x, w.weight({168, channels * std::ssize(taps)}), taps);
  graph.output("y", product + w.bias(168));
  for (uint32_t seed = 0; seed < 4; ++seed) expect_as_on_cpu(graph, {inputs}, mode(), seed);
}

INSTANTIATE_TEST_SUITE_P(, Convolutions,
                         testing::Combine(testing::Values(kFp32, kBf16, kPortableBf16), testing::Values(12, 160, 320)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param));
                         });

}  // namespace
}  // namespace tachy::cuda
