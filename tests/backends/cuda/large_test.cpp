// The forms of Hopper's kernels that only large steps take, against the CPU back end.
#include <gmock/gmock.h>

#include "backends/cuda/compiler.h"
#include "backends/cuda/on_card.h"
#include "nn/layers.h"

namespace tachy::cuda {
namespace {

using test::Inputs;
using test::Runner;

// Enough keys for Hopper's stacked teams. The second sequence ends inside a tile, with NaN after it. Scores
// are so spread that some late ones pass the softmax's slack.
Inputs write_long(Graph& graph, int64_t head_dim) {
  constexpr int64_t kKeys = 2101;
  Inputs inputs{{"queries", test::uniform(1, {2, 139, 4 * head_dim}, DType::f32, 20)},
                {"keys", test::padded(test::uniform(2, {2, kKeys, 2 * head_dim}), {kKeys, 1003})},
                {"counts", test::counts_of({kKeys, 1003})}};
  graph.begin_entry("test");
  const auto input = [&](const std::string& name) { return graph.input(name, inputs[name].dtype, inputs[name].shape); };
  const Value keys = with_length(input("keys"), input("counts"));
  graph.output("y", attention(input("queries"), {{keys, keys * keys}}, head_dim));
  return inputs;
}

std::vector<Candidate> stacked_candidates(const Task& task) {
  std::vector<Candidate> all = candidates(task);
  std::erase_if(all,
                [](const Candidate& each) { return each.family != &kAttentionWgmma || each.offer.tiling[4] == 0; });
  return all;
}

using StackedTeams = OnCard<int>;

TEST_P(StackedTeams, RunAsOnTheCpuWithEveryTiling) {
  if (card().capability != 90) GTEST_SKIP() << "the GPU is no Hopper";
  Graph graph;
  const Inputs inputs = write_long(graph, std::get<1>(GetParam()));
  const test::Outputs expected = Runner(graph, cpu::load, mode().plan_options(graph)).run(inputs);
  size_t count = 0;
  size_t index = 0;
  const Chooser choose = [&](const Task& task) {
    const std::vector<Candidate> stacked = stacked_candidates(task);
    count = std::max(count, stacked.size());
    return stacked.empty() ? candidates(task).front() : stacked.at(index);
  };
  const test::Loader load = [&](const Plan& plan, const Progress& progress) {
    return std::make_unique<CudaExecutor>(plan, Options{}, choose, progress);
  };
  for (; index == 0 || index < count; ++index) {
    EXPECT_LE(test::error(Runner(graph, load, mode().plan_options(graph)).run(inputs), expected), 0.01) << index;
  }
  EXPECT_GT(count, 0);
}

INSTANTIATE_TEST_SUITE_P(, StackedTeams, testing::Combine(testing::Values(kBf16), testing::Values(72, 128)),
                         [](const auto& info) { return std::to_string(std::get<1>(info.param)); });

TEST(CompilesStackedTeams, WithoutSpills) {
  Graph graph;
  write_long(graph, 128);
  const Plan plan = compile(graph, {.precision = Precision::bf16});
  const Card hopper{"", 90, 132};
  const Task task{plan, plan.entries[0].steps.back(), hopper, Kernels::best};
  const std::vector<Candidate> stacked = stacked_candidates(task);
  ASSERT_FALSE(stacked.empty());
  const Launch launch = stacked.front().write(task);
  EXPECT_EQ(compile_kernels({&launch}, hopper.capability, no_progress).front().warnings, "");
}

// More tiles than a card takes at once, with results of every width. The true rows end inside the last band, and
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
    const auto& [own_groups, outputs, share_w, share_x, splits, stages] = each.offer.tiling;
    return each.family == &kMatmulWgmma && own_groups == groups && outputs % 64 == 0 && share_w * share_x > 1 &&
           splits == 1;
  };
}

TEST(CompilesManyTiles, WithBandsDealtRowsAndASkew) {
  Graph graph;
  test::HostWeights weights;
  write_wide(graph, weights);
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    const Plan plan = compile(graph, {.precision = precision});
    const Card hopper{"", 90, 132};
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

using ManyTiles = OnCard<int>;

TEST_P(ManyTiles, RunAsOnTheCpu) {
  if (card().capability != 90) GTEST_SKIP() << "the GPU is no Hopper";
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

}  // namespace
}  // namespace tachy::cuda
