// The forms of the matmuls that only large steps take, against the CPU back end.
#include <gmock/gmock.h>

#include "backends/cuda/on_gpu.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"

namespace tachy::cuda {
namespace {

using test::Inputs;

// More tiles than a GPU takes at once, with results of every width. The true rows end inside the last band, and
// `joined` fills no tile.
Inputs write_wide(Graph& graph, nn::WeightSource& source) {
  constexpr int64_t kRows = 6301;
  constexpr int32_t kTrueRows = 3701;
  constexpr int64_t kWidth = 2720;
  const Inputs inputs{{"x", test::padded(test::uniform(1, {1, kRows, kWidth}), {kTrueRows})},
                      {"count", test::counts_of({kTrueRows})},
                      {"pixels", test::uniform(2, {1, 30011, 320})}};
  const nn::Weights w(graph, source);
  const nn::Rotary rotary(graph, kRows, 128, 1e4F);
  graph.begin_entry("test");
  const auto input = [&](const char* name) { return graph.input(name, inputs.at(name).dtype, inputs.at(name).shape); };
  const Value x = with_length(input("x"), input("count"));
  const Value turned = rotary.project(x, w / "q", 5);
  const Value both = concat({turned, gelu_tanh(nn::linear(x, w / "first", 1280))}, -1);
  const Value y = x + nn::linear(both, w / "joined", kWidth);
  const Value gate = silu(nn::project(y, w / "gate", 1152));
  graph.output("z", nn::project(gate * nn::project(y, w / "up", 1152), w / "down", kWidth) + y);
  graph.output("blurred", convolve(input("pixels"), (w / "kernel").weight({256, 3 * 320}), {-70, 0, 1}));
  return inputs;
}

Filter large_tiles(int groups) {
  return [=](const Candidate& each) {
    const Tiling& sizes = each.offer.tiling;
    const auto [own_groups, outputs, sharers, splits] = std::array{sizes[0], sizes[1], sizes[2] * sizes[3], sizes[4]};
    return each.family == &kMatmulWgmma && own_groups == groups && outputs % 64 == 0 && sharers > 1 && splits == 1;
  };
}

TEST(CompilesManyTiles, WithBandsDealtRowsAndASkew) {
  Graph graph;
  test::HostWeights weights;
  write_wide(graph, weights);
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    const Plan plan = compile(graph, {.precision = precision});
    const Gpu hopper{"", 90, 132};
    std::string sources;
    for (const Step& step : plan.entries[0].steps) {
      const Task task{plan, step, hopper, Kernels::best};
      const std::vector<Candidate> all = candidates(task);
      if (const auto large = std::ranges::find_if(all, large_tiles(3)); large != all.end())
        sources += large->write(task).source;
    }
    for (const char* form : {"kBand = [1-9]", "kRun = 4", "kRun = 8", "kSkew = 2"}) {
      EXPECT_TRUE(testing::Value(sources, testing::ContainsRegex(form))) << form;
    }
  }
}

using ManyTiles = OnGpu<int>;

TEST_P(ManyTiles, RunAsOnTheCpu) {
  if (gpu().capability != 90) GTEST_SKIP() << "the GPU is no Hopper";
  Graph graph;
  test::HostWeights weights;
  const Inputs inputs = write_wide(graph, weights);
  for (uint32_t seed = 0; seed < 2; ++seed)
    expect_as_on_cpu(graph, {inputs}, mode(), seed, large_tiles(std::get<1>(GetParam())));
}

INSTANTIATE_TEST_SUITE_P(, ManyTiles, testing::Combine(testing::Values(kBf16, kFp8, kInt8), testing::Values(2, 3)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param));
                         });

using ManyPortableTiles = OnGpu<int>;

// In bands, and with so many accumulators that the epilogue takes several rounds.
TEST_P(ManyPortableTiles, RunAsOnTheCpu) {
  Graph graph;
  test::HostWeights weights;
  const Inputs inputs = write_wide(graph, weights);
  expect_as_on_cpu(graph, {inputs}, mode(), std::get<1>(GetParam()), [](const Candidate& each) {
    return each.family == &kMatmulMma && each.offer.tiling[0] * each.offer.tiling[1] > 128 * 128;
  });
}

INSTANTIATE_TEST_SUITE_P(, ManyPortableTiles,
                         testing::Combine(testing::Values(kPortableBf16, kPortableInt8, kPortableMxfp4),
                                          testing::Values(0)),
                         [](const auto& info) { return std::get<0>(info.param).name; });

}  // namespace
}  // namespace tachy::cuda
