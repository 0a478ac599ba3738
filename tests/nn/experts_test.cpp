// Experts in each format against fp32, under the same routing. tests/models has fp32 against transformers.
#include "nn/transformer/experts.h"

#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "support/run.h"

namespace tachy::nn {
namespace {

TEST(Experts, KeepTheirOwnWeightsAndScalesInEveryFormat) {
  constexpr int64_t kCount = 5;
  // Experts differ in size, so that another's scale would show.
  const auto stack = [](Graph& graph, const std::string& name, const Shape& shape) {
    const Value sizes =
        graph.tensor("sizes", test::tensor_of(DType::f32, {kCount, 1, 1}, {0.1F, 0.2F, 0.15F, 0.3F, 0.25F}));
    return graph.tensor(name, test::uniform(name.size(), shape, DType::bf16)) * sizes;
  };
  for (const int64_t rows : {1, 70}) {
    Graph graph;
    graph.begin_entry("test");
    const test::Inputs inputs{{"x", test::uniform(1, {1, rows, 128})}, {"scores", test::uniform(2, {1, rows, kCount})}};
    // A first matmul stays bf16.
    const Value x = matmul(graph.input("x", DType::f32, {1, rows, 128}),
                           graph.tensor("first", test::uniform(4, {128, 128}, DType::bf16, 0.15F)));
    const Routing routing(graph.input("scores", DType::f32, {1, rows, kCount}), 2);
    graph.output("y",
                 mix_experts(x, routing,
                             {stack(graph, "gate and up", {kCount, 192, 128}), stack(graph, "down", {kCount, 128, 96}),
                              graph.tensor("scales", test::uniform(3, {kCount}, DType::f32, 4)), Fn::silu}));
    const test::Outputs truth = test::Runner(graph, cpu::load).run(inputs);
    for (const auto& [precision, limit] : {std::pair{Precision::bf16, 0.01},
                                           {Precision::int8, 0.02},
                                           {Precision::fp8, 0.08},
                                           {Precision::mxfp8, 0.08},
                                           {Precision::nvfp4, 0.25},
                                           {Precision::mxfp4, 0.3}}) {
      const double error = test::error(test::Runner(graph, cpu::load, {.precision = precision}).run(inputs), truth);
      EXPECT_THAT(error, testing::AllOf(testing::Gt(limit / 10), testing::Le(limit))) << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace tachy::nn
