// The kernels that language models add, with SYNTHETIC weights.
#include <gmock/gmock.h>

#include "backends/cuda/on_gpu.h"
#include "graph/stored.h"
#include "models/decoder/family.h"
#include "nn/transformer/cache.h"
#include "nn/transformer/experts.h"
#include "support/sampling.h"

namespace tachy::cuda {
namespace {

using test::Inputs;

// Needs NVRTC, but no GPU. The second of Gemma's layers is made a full one, and the third too, to have one coded.
std::vector<std::string> warnings(std::string_view preset, int capability, Precision precision, float kv_bits) {
  decoder::Config config = decoder::find_preset(preset, 6).value();
  config.layers = {config.layers[0], config.layers[5], config.layers[5]};
  nn::RandomWeights weights(1);
  const Graph graph =
      decoder::decoder_graph(weights, config, {.kv_bits = kv_bits, .longest_run = 64}).blueprint.write();
  return precompile(compile(graph, {.precision = precision}), {"", capability, 132}, {}, no_progress);
}

TEST(CompilesGemma, ForHopperWithoutSpills) {
  EXPECT_THAT(warnings("gemma4-26b", 90, Precision::fp8, 0), testing::IsEmpty());
}

TEST(CompilesGemma, OnThePortableKernelsWithoutSpills) {
  EXPECT_THAT(warnings("gemma4-26b", 80, Precision::mxfp4, 3.5F), testing::IsEmpty());
}

// A sequence with NaN in its padding. A single row has no length, as in decoding.
Value add_rows(Graph& graph, Inputs& inputs, const std::string& name, int64_t rows, int64_t columns, float range = 1) {
  const auto count = static_cast<int32_t>(rows - rows / 8);
  const Shape shape{1, rows, columns};
  inputs[name] = test::padded(test::uniform(inputs.size() + rows, shape, DType::f32, range), {count});
  const Value values = graph.input(name, DType::f32, shape);
  if (rows == 1) return values;
  inputs["count"] = test::counts_of({count});
  return with_length(values, graph.input("count", DType::i32, {1}));
}

// As NVIDIA publishes Gemma 4 26B's: each has a tensor scale of its own.
TEST(CompilesGemma, StoredNvfp4ExpertsWithoutSpills) {
  constexpr int64_t kCount = 128;
  constexpr int64_t kWidth = 2816;
  constexpr int64_t kHidden = 704;
  Graph graph;
  const auto stack = [&](const std::string& name, int64_t rows, int64_t columns) {
    const auto zeros = [&](DType dtype, int64_t width) {
      const Shape shape{kCount * rows, width};
      return HostTensor::from(dtype, shape, std::vector<std::byte>(bytes_of(dtype, element_count(shape))));
    };
    const StoredMatrix matrix{zeros(DType::e2m1, columns), zeros(DType::e4m3, columns / 16), 16, zeros(DType::f32, 1)};
    return reshape(add_stored(graph, name, matrix), {kCount, rows, columns});
  };
  const nn::Experts experts{stack("gate and up", 2 * kHidden, kWidth), stack("down", kWidth, kHidden),
                            graph.tensor("scales", test::uniform(1, {kCount}, DType::bf16)), Fn::gelu_tanh};
  for (const int64_t rows : {1, 512, 4096}) {
    graph.begin_entry(std::to_string(rows));
    Inputs inputs;
    const Value both = add_rows(graph, inputs, "x", rows, kWidth + kCount);
    const nn::Routing routing(slice(both, -1, kWidth, kWidth + kCount), 8);
    graph.output("y", nn::mix_experts(slice(both, -1, 0, kWidth), routing, experts));
  }
  const Plan plan = compile(graph, {.precision = Precision::nvfp4, .as_stored = true});
  EXPECT_TRUE(plan.setup.empty());
  for (const int capability : {90, 120}) {
    EXPECT_THAT(precompile(plan, {"", capability, 132}, {}, no_progress), testing::IsEmpty());
  }
}

using Experts = OnGpu<int>;

TEST_P(Experts, RunAsOnTheCpuWithAnyTiling) {
  constexpr int64_t kCount = 11;
  constexpr int64_t kWidth = 1056;
  constexpr int64_t kHidden = 224;
  const int64_t rows = std::get<1>(GetParam());
  Graph graph;
  Inputs inputs;
  graph.begin_entry("experts");
  const auto weights = [&](const std::string& name, const Shape& shape, float range) {
    return graph.tensor(name, test::uniform(name.size(), shape, DType::bf16, range));
  };
  const Value both = add_rows(graph, inputs, "x", rows, kWidth + kCount + 5, 2);
  const nn::Experts experts{weights("gate and up", {kCount, 2 * kHidden, kWidth}, 0.05F),
                            weights("down", {kCount, kWidth, kHidden}, 0.1F), weights("scales", {kCount}, 2),
                            Fn::gelu_tanh};
  const nn::Routing routing(slice(both, -1, kWidth, kWidth + kCount), 3);
  // A first matmul stays bf16.
  const Value x = matmul(slice(both, -1, 0, kWidth), weights("first", {kWidth, kWidth}, 0.05F));
  graph.output("y", nn::mix_experts(x, routing, experts));
  for (uint32_t round = 0; round < (mode().kernels == Kernels::best ? 2 : 1); ++round) {
    expect_as_on_cpu(graph, {inputs}, mode(), round + rows);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Experts,
    testing::Combine(testing::Values(kFp32, kBf16, kFp8, kInt8, kNvfp4, kPortableBf16, kPortableFp8),
                     testing::Values(1, 37, 601)),
    [](const auto& info) { return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param)); });

using Caches = OnGpu<nn::CacheShape>;

TEST_P(Caches, RunAsOnTheCpuWithAnyTiling) {
  const nn::CacheShape& shape = std::get<1>(GetParam());
  Graph graph;
  std::vector<Inputs> inputs;
  int32_t position = 0;
  for (const int64_t rows : {1, 150, 151, 9, 1}) {
    graph.begin_entry(std::to_string(inputs.size()));
    Inputs& own = inputs.emplace_back(Inputs{{"first", test::counts_of({position})}});
    const Value x = add_rows(graph, own, "x", rows, 16 * shape.head_dim);
    const auto heads = [&](int64_t begin, int64_t end) {
      return slice(x, -1, begin * shape.head_dim, end * shape.head_dim) * 2;
    };
    const nn::KeyValueCache cache("cache", shape, {heads(0, 2), heads(2, 4)}, graph.input("first", DType::i32, {1}));
    graph.output("y", cache.attend(heads(4, 16), 1.5F / std::sqrt(static_cast<float>(shape.head_dim))));
    position += static_cast<int32_t>(rows - rows / 8);
  }
  for (uint32_t round = 0; round < (mode().name == "bf16" ? 3 : 1); ++round) {
    expect_as_on_cpu(graph, inputs, mode(), round + shape.head_dim);
  }
}

INSTANTIATE_TEST_SUITE_P(, Caches,
                         testing::Combine(testing::Values(kFp32, kBf16, kPortableBf16),
                                          testing::Values(nn::CacheShape{190, 40, 72}, nn::CacheShape{250, 100, 256},
                                                          nn::CacheShape{300, 300, 512},
                                                          nn::CacheShape{301, 301, 512, 3, 4},
                                                          nn::CacheShape{302, 302, 64, 2, 2})),
                         [](const auto& info) {
                           return fmt::format("{}_{}", std::get<0>(info.param).name, std::get<1>(info.param).capacity);
                         });

class Sampling : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto reason = unavailable()) GTEST_SKIP() << "no GPU: " << *reason;
  }

  const test::Loader on_gpu_ = any_candidate({}, 0);
};

TEST_F(Sampling, HasTransformersProbabilities) { test::expect_transformers_probabilities(on_gpu_); }
TEST_F(Sampling, CopesWithTiesAndExtremes) { test::expect_sampling_at_the_edges(on_gpu_); }

TEST_F(Sampling, DrawsTheCpusTokensFromALargeVocabulary) {
  constexpr int64_t kColumns = 262'147;
  const test::Sampler gpu(kColumns, on_gpu_);
  const test::Sampler cpu(kColumns, cpu::load);
  const std::vector<std::vector<float>> settings{{0, 0, 1}, {1, 64, 0.95F}, {0.7F, 0, 0.9F}, {3, 5000, 1}, {2, 0, 1}};
  for (int32_t seed = 0; seed < 30; ++seed) {
    std::vector<float> logits;
    for (const double x : test::numbers_of(test::uniform(seed, {kColumns})))
      logits.push_back(static_cast<float>(-2 * std::log(x + 1.000001)));
    EXPECT_EQ(gpu(logits, settings[seed % 5], seed), cpu(logits, settings[seed % 5], seed)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tachy::cuda
