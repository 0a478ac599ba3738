// Hopper's attention over many keys, against the CPU back end.
#include "backends/cuda/compiler.h"
#include "backends/cuda/on_gpu.h"
#include "graph/ops.h"

namespace tachy::cuda {
namespace {

using test::Inputs;
using test::Runner;

constexpr int32_t kKeys = 2101;

struct Case {
  int64_t head_dim;
  int32_t tokens;
};

// Sequences end inside a tile, with NaN after them. Scores are so spread that some late ones need a new largest.
Inputs inputs_of(const Case& sizes, const std::vector<int32_t>& tokens, const std::vector<int32_t>& keys) {
  const uint32_t seed = keys.back();
  return {{"queries", test::padded(test::uniform(seed, {2, sizes.tokens, 4 * sizes.head_dim}, DType::f32, 20), tokens)},
          {"keys", test::padded(test::uniform(seed + 1, {2, kKeys, 2 * sizes.head_dim}), keys)},
          {"queries' counts", test::counts_of(tokens)},
          {"keys' counts", test::counts_of(keys)}};
}

Graph write_attention(const Case& sizes) {
  Graph graph;
  graph.begin_entry("test");
  const auto input = [&](const std::string& name, int64_t rows, int64_t heads) {
    const Value counts = graph.input(name + "' counts", DType::i32, {2});
    return with_length(graph.input(name, DType::f32, {2, rows, heads * sizes.head_dim}), counts);
  };
  const Value keys = input("keys", kKeys, 2);
  graph.output("y", attention(input("queries", sizes.tokens, 4), {{keys, keys * keys}}, sizes.head_dim));
  return graph;
}

std::vector<Candidate> stacked_candidates(const Plan& plan, const Gpu& gpu) {
  std::vector<Candidate> all = candidates({plan, plan.entries[0].steps.back(), gpu, Kernels::best});
  std::erase_if(all, [](const Candidate& each) { return each.family != &kAttentionStacked; });
  return all;
}

test::Loader load_with(const Candidate& stacked) {
  return [=](const Plan& plan, const Progress& progress) {
    const Chooser choose = [=](const Task& task) {
      return std::holds_alternative<Attention>(task.step.work) ? stacked : candidates(task).front();
    };
    return std::make_unique<CudaExecutor>(plan, Options{}, choose, progress);
  };
}

using StackedTeams = OnGpu<Case>;

TEST_P(StackedTeams, RunAsOnTheCpuWhereverTheKeysAreDivided) {
  if (gpu().capability != 90) GTEST_SKIP() << "the GPU is no Hopper";
  const Case& sizes = std::get<1>(GetParam());
  const Graph graph = write_attention(sizes);
  const Runner cpu(graph, cpu::load, mode().plan_options(graph));
  // The second finds the first one's flags and sums. Its short sequence has too few keys for some blocks to take any.
  const std::array requests{inputs_of(sizes, {sizes.tokens, sizes.tokens - 1}, {kKeys, 1003}),
                            inputs_of(sizes, {sizes.tokens / 3, sizes.tokens}, {1920, 170})};
  const std::array expected{cpu.run(requests[0]), cpu.run(requests[1])};
  std::map<std::pair<int, size_t>, test::Outputs> first_seen;  // By the keys of a tile, and the request.
  for (const Candidate& stacked : stacked_candidates(cpu.plan(), gpu())) {
    const Runner gpu(graph, load_with(stacked), mode().plan_options(graph));
    for (size_t i = 0; i < requests.size(); ++i) {
      const test::Outputs outputs = gpu.run(requests.at(i));
      EXPECT_LE(test::error(outputs, expected.at(i)), 0.01) << stacked.name();
      // Clusters of another size divide the keys elsewhere.
      const test::Outputs& first = first_seen.try_emplace({stacked.offer.tiling[0], i}, outputs).first->second;
      EXPECT_TRUE(outputs == first) << stacked.name();
    }
  }
  EXPECT_FALSE(first_seen.empty());
}

TEST_P(StackedTeams, GiveNanAndNoEarlierResultWithoutKeys) {
  if (gpu().capability != 90) GTEST_SKIP() << "the GPU is no Hopper";
  const Case& sizes = std::get<1>(GetParam());
  const Graph graph = write_attention(sizes);
  const std::vector tokens{sizes.tokens, sizes.tokens};
  for (const Candidate& stacked : stacked_candidates(compile(graph, mode().plan_options(graph)), gpu())) {
    const Runner gpu(graph, load_with(stacked), mode().plan_options(graph));
    const auto nans = [&](int32_t keys) {
      const test::Outputs outputs = gpu.run(inputs_of(sizes, tokens, {keys, kKeys}));
      return std::ranges::count_if(outputs.at("y"), [](double x) { return std::isnan(x); });
    };
    EXPECT_EQ(nans(kKeys), 0) << stacked.name();
    EXPECT_EQ(nans(0), 4 * sizes.head_dim * sizes.tokens) << stacked.name();
  }
}

// On an H100, these take part of a wave, one and a part, and two and a part.
INSTANTIATE_TEST_SUITE_P(, StackedTeams,
                         testing::Combine(testing::Values(kBf16),
                                          testing::Values(Case{128, 139}, Case{72, 2901}, Case{128, 4701})),
                         [](const auto& info) { return std::to_string(std::get<1>(info.param).tokens); });

TEST(CompilesStackedTeams, WithoutSpills) {
  const Graph graph = write_attention({128, 4701});
  const Plan plan = compile(graph, {.precision = Precision::bf16});
  const Gpu hopper{"", 90, 132};
  const std::vector<Candidate> stacked = stacked_candidates(plan, hopper);
  ASSERT_FALSE(stacked.empty());
  for (const Candidate& each : stacked) {
    const Launch launch = each.write({plan, plan.entries[0].steps.back(), hopper, Kernels::best});
    EXPECT_EQ(compile_kernels({&launch}, hopper.capability, no_progress).front().warnings, "") << each.name();
  }
}

}  // namespace
}  // namespace tachy::cuda
