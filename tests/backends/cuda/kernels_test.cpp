// Every kernel family against the CPU back end. Compiling needs NVRTC, and the rest a GPU.
#include <fmt/core.h>

#include "backends/cuda/compiler.h"
#include "backends/cuda/on_gpu.h"
#include "nn/layers.h"
#include "plan/cost.h"
#include "support/files.h"
#include "support/random_graph.h"

namespace tachy::cuda {
namespace {

using test::Inputs;
using test::Runner;

using RandomGraphs = OnGpu<int>;

TEST_P(RandomGraphs, RunAsOnTheCpu) {
  const uint32_t seed = std::get<1>(GetParam()) + 100 * coarseness(mode().precision);
  const test::RandomGraph random = test::random_graph(seed);
  expect_as_on_cpu(random.graph, random.inputs, mode(), seed);
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphs,
                         testing::Combine(testing::Values(kFp32, kBf16, kFp8, kPortableFp8), testing::Range(0, 4)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param));
                         });

// Sizes that fill no tile, and are deep enough to go round every ring.
struct Sizes {
  int64_t rows;
  int32_t true_rows;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t context;  // Of an earlier segment of keys, whose last seven rows are padding.
  bool triangular = false;
};

Inputs write_transformer(Graph& graph, nn::WeightSource& source, const Sizes& sizes) {
  constexpr int64_t kWidth = 1040;
  constexpr int64_t kHidden = 2192;
  const nn::Weights w(graph, source);
  const int64_t kv_width = sizes.kv_heads * sizes.head_dim;
  Inputs inputs;
  const auto sequence = [&](const std::string& name, int64_t rows, int32_t count, int64_t width, DType dtype) {
    inputs[name] = test::padded(test::uniform(inputs.size(), {1, rows, width}, dtype), {count});
    const Value values = graph.input(name, dtype, {1, rows, width});
    if (sizes.triangular && count == rows) return values;
    inputs[name + " count"] = test::counts_of({count});
    return with_length(values, graph.input(name + " count", DType::i32, {1}));
  };

  graph.begin_entry("layer");
  Value x = sequence("x", sizes.rows, sizes.true_rows, kWidth, DType::f32);
  std::vector<KeyValues> segments;
  if (sizes.context > 0) {
    const Value past = sequence("past", sizes.context, static_cast<int32_t>(sizes.context) - 7, kv_width, DType::f32);
    segments.push_back({past * 4, past + 0.5F});
  }
  x = x + nn::linear(nn::layer_norm(x, w / "first norm", 1e-6F), w / "first", kWidth);
  Value h = nn::rms(x, 1e-6F);
  const Value queries = nn::linear(h, w / "q", sizes.heads * sizes.head_dim);
  segments.push_back({nn::project(h, w / "k", kv_width), nn::project(h, w / "v", kv_width)});
  const Value mixed = sizes.triangular ? prefix_attention(queries, segments[0], segments[1], sizes.head_dim)
                                       : attention(queries, segments, sizes.head_dim);
  x = x + nn::project(mixed, w / "o", kWidth);
  h = nn::rms(x, 1e-6F);
  const Value gate = gelu_tanh(nn::project(h, w / "gate", kHidden));
  graph.output("y", nn::project(gate * nn::project(h, w / "up", kHidden), w / "down", kWidth) + x);
  return inputs;
}

using AwkwardSizes = OnGpu<Sizes>;

TEST_P(AwkwardSizes, RunAsOnTheCpuWithAnyTiling) {
  const Sizes& sizes = std::get<1>(GetParam());
  Graph graph;
  test::HostWeights weights;
  const Inputs inputs = write_transformer(graph, weights, sizes);
  for (uint32_t round = 0; round < (mode().kernels == Kernels::best ? 3 : 1); ++round) {
    expect_as_on_cpu(graph, {inputs}, mode(), round + sizes.rows);
  }
  if (mode().kernels != Kernels::portable) return;
  // Once with and once without messages between blocks.
  for (const bool posts : {true, false}) {
    expect_as_on_cpu(graph, {inputs}, mode(), sizes.heads, [=](const Candidate& each) {
      return posts ==
             (each.family == &kAttentionSplitL2 || (each.family == &kMatmulMma && each.offer.tiling.back() > 1));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(
    , AwkwardSizes,
    testing::Combine(testing::Values(kBf16, kFp8, kPortableBf16, kPortableFp8, kVendorFp8, kStaticFp8,
                                     kPortableStaticFp8, kInt8, kPortableInt8, kNvfp4, kPortableMxfp8),
                     testing::Values(Sizes{1, 1, 4, 2, 128, 23}, Sizes{11, 9, 8, 1, 256, 571},
                                     Sizes{41, 40, 8, 8, 48, 0}, Sizes{50, 50, 9, 3, 64, 177, true},
                                     Sizes{63, 50, 8, 1, 256, 900}, Sizes{101, 99, 8, 1, 256, 1500},
                                     Sizes{129, 129, 6, 6, 72, 0}, Sizes{601, 389, 4, 1, 256, 0})),
    [](const auto& info) { return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param).rows); });

// Ordinary arithmetic would give the same results, many times more slowly.
TEST(CompilesAnyRows, ToTensorCoresOnAnySizeOfGpu) {
  for (const int64_t rows : {1, 8, 9, 17, 33, 64, 65, 129, 1025, 5000}) {
    Graph graph;
    nn::RandomWeights weights(1);
    write_transformer(graph, weights, {rows, 1, 2, 1, 128, 0});
    for (const Precision precision : {Precision::bf16, Precision::int8, Precision::nvfp4}) {
      const Plan plan = compile(graph, {.precision = precision});
      for (const Step& step : plan.entries[0].steps) {
        if (cost(step).operands == DType::f32) continue;
        for (const Gpu& gpu : {Gpu{"", 89, 1}, Gpu{"", 110, 20}, Gpu{"", 120, 170}}) {
          EXPECT_THAT(candidates({plan, step, gpu, Kernels::best}).front().name(),
                      testing::Not(testing::HasSubstr("f32")))
              << describe(step);
        }
      }
    }
  }
}

// Keys that fill no tile, some of them hidden or padding, and query heads that share them.
Inputs write_scored(Graph& graph, int64_t head_dim) {
  constexpr int64_t kRows = 77;
  constexpr int64_t kKeys = 331;
  Inputs inputs{{"queries", test::uniform(1, {2, kRows, 4 * head_dim})},
                {"keys", test::padded(test::uniform(2, {2, kKeys, 2 * head_dim}), {kKeys, 200})},
                {"counts", test::counts_of({kKeys, 200})},
                {"bias", test::uniform(3, {2, 4, kRows, kKeys}, DType::f32, 3)}};
  graph.begin_entry("test");
  const auto input = [&](const std::string& name) { return graph.input(name, inputs[name].dtype, inputs[name].shape); };
  const Value queries = input("queries");
  const Value padded = input("keys");
  const Value keys = with_length(padded, input("counts"));
  std::vector<float> late(kKeys);
  std::fill_n(late.begin(), 150, -INFINITY);
  const Value mask = graph.tensor("mask", HostTensor::from(DType::f32, {1, 1, 1, kKeys}, late));
  graph.output("both", attention(queries, {keys, keys}, head_dim, {0.5F, 2, input("bias")}));
  graph.output("capped", attention(queries, {keys, keys}, head_dim, {.softcap = 3}));
  graph.output("masked", attention(queries, {keys, keys}, head_dim, {.scale = 0.2F, .bias = mask}));
  return inputs;
}

using CapsAndBiases = OnGpu<int>;

TEST_P(CapsAndBiases, RunAsOnTheCpuWithAnyTiling) {
  Graph graph;
  const Inputs inputs = write_scored(graph, std::get<1>(GetParam()));
  for (uint32_t seed = 0; seed < 4; ++seed) expect_as_on_cpu(graph, {inputs}, mode(), seed);
}

INSTANTIATE_TEST_SUITE_P(, CapsAndBiases,
                         testing::Combine(testing::Values(kFp32, kBf16, kVendorFp8), testing::Values(32, 64, 128)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param));
                         });

TEST(CompilesCapsAndBiases, OnlyInTheFamiliesThatHaveThemAndWithoutSpills) {
  Graph graph;
  write_scored(graph, 128);
  const Gpu hopper{"", 90, 132};
  for (const auto& [precision, family] :
       {std::pair{Precision::fp32, "attention_f32"}, {Precision::bf16, "attention_mma"}}) {
    const Plan plan = compile(graph, {.precision = precision});
    for (const Step& step : plan.entries[0].steps) {
      if (!std::holds_alternative<Attention>(step.work)) continue;
      for (const Kernels kernels : {Kernels::best, Kernels::vendor}) {
        EXPECT_EQ(candidates({plan, step, hopper, kernels}).front().family->name, family);
      }
    }
    EXPECT_THAT(precompile(plan, hopper, {}, no_progress), testing::IsEmpty());
  }
}

using PackedWeights = OnGpu<int>;

// A row of x that has a single one picks out weights, so every code must come out exactly, with every scale.
TEST_P(PackedWeights, ExpandToTheCpusValues) {
  const int64_t rows = std::get<1>(GetParam());
  const Shape shape{1000, 1184};
  std::vector<float> weights(element_count(shape));
  const test::Numbers numbers = test::numbers_of(test::uniform(1, shape));
  for (size_t i = 0; i < weights.size(); ++i) {
    const uint32_t halvings = random_bits(2, i / 32) % 16 + (i % 3 == 0 ? random_bits(3, i) % 20 : 0);
    weights[i] = std::scalbn(static_cast<float>(numbers[i]), -static_cast<int>(halvings));
  }
  Graph graph;
  graph.begin_entry("test");
  const Value w = graph.tensor("w", test::tensor_of(DType::bf16, shape, weights));
  graph.output("y", matmul(graph.input("x", DType::bf16, {rows, shape[1]}), w));
  PlanOptions options{.precision = mode().precision, .sites = find_sites(before_rounding(graph))};
  options.sites.at(0).precision = mode().precision;

  const Runner cpu(graph, cpu::load, options);
  for (uint32_t seed = 0; seed < 4; ++seed) {
    const Runner gpu(graph, any_candidate({mode().kernels}, seed), options);
    for (int64_t first = 0; first < shape[1]; first += 13 * rows) {
      std::vector<float> x(rows * shape[1]);
      for (int64_t row = 0; row < rows; ++row) x[row * shape[1] + shape[1] - 1 - (first + 13 * row) % shape[1]] = 1;
      const Inputs inputs{{"x", test::tensor_of(DType::bf16, {rows, shape[1]}, x)}};
      ASSERT_TRUE(gpu.run(inputs) == cpu.run(inputs)) << gpu.executor().profile(0).front().kernel;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PackedWeights,
                         testing::Combine(testing::Values(kMxfp8, kNvfp4, kMxfp4, kPortableMxfp8, kPortableMxfp4),
                                          testing::Values(1, 19, 203)),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param));
                         });

TEST(Gpu, SaysHowMuchMemoryAPlanLacks) {
  if (const auto reason = unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
  Plan plan;
  plan.region_bytes.at(static_cast<size_t>(Region::state)) = 1'000'000'000'000;
  EXPECT_THAT([&] { load(plan, {}, no_progress); }, test::FailsWith("too little GPU memory: loading needs 1000.10 GB"));
}

}  // namespace
}  // namespace tachy::cuda
