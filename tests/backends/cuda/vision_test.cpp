// The vision models at their smallest published widths, with SYNTHETIC weights. These tests need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "models/dinov2/dinov2.h"
#include "models/dinov3/dinov3.h"
#include "models/esrgan/esrgan.h"
#include "registry/registry.h"

namespace tachy::cuda {
namespace {

template <class Config>
Plan plan_of(Value (*model)(Value, nn::WeightSource&, const Config&), const Config& config, const Shape& shape,
             Precision precision) {
  nn::RandomWeights weights(1);
  Graph graph;
  graph.begin_entry("test");
  graph.output("y", model(graph.input("x", DType::f32, shape), weights, config));
  return compile(graph, {.precision = precision});
}

Plan dinov2_plan(Precision precision) { return plan_of(dinov2::tokens, {.depth = 2}, {2, 224, 224, 3}, precision); }

std::vector<std::string> warnings(int capability, const Plan& plan) {
  return precompile(plan, {"", capability, 132}, {}, no_progress);
}

TEST(CompilesDinov2, WithoutSpills) {
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp8}) {
    EXPECT_THAT(warnings(90, dinov2_plan(precision)), testing::IsEmpty()) << precision_name(precision);
  }
}

TEST(CompilesDinov2, WithoutSpillsOnThePortableKernels) {
  EXPECT_THAT(warnings(89, dinov2_plan(Precision::fp8)), testing::IsEmpty());
}

// A layer has four, as queries, keys and values share one.
TEST(PlansDinov2, WithEveryMatmulInFp8ButThePatches) {
  const Plan plan = dinov2_plan(Precision::fp8);
  std::map<DType, int> operands;
  for (const Step& step : plan.entries.front().steps) {
    if (const auto* matmul = std::get_if<Matmul>(&step.work)) {
      for (const DType dtype : {matmul->x.dtype, matmul->w.dtype}) ++operands[dtype];
    }
  }
  EXPECT_EQ(operands, (std::map<DType, int>{{DType::bf16, 2}, {DType::e4m3, 2 * 4 * 2}}));
}

TEST(CompilesDinov3, WithoutSpills) {
  EXPECT_THAT(warnings(90, plan_of(dinov3::tokens, {.depth = 1}, {2, 224, 224, 3}, Precision::bf16)),
              testing::IsEmpty());
}

TEST(CompilesSiglip, WithoutSpills) {
  const std::unique_ptr<Model> model = find_source_or_preset("siglip-base").open({});
  const Graph graph = model->blueprint().write();
  EXPECT_THAT(warnings(90, compile(graph, {.precision = Precision::bf16})), testing::IsEmpty());
  EXPECT_THAT(warnings(89, compile(graph, {.precision = Precision::fp8})), testing::IsEmpty());
}

TEST(CompilesEsrgan, WithoutSpills) {
  EXPECT_THAT(warnings(90, plan_of(esrgan::upscale, {.depth = 1}, {301, 512, 3}, Precision::bf16)), testing::IsEmpty());
}

}  // namespace
}  // namespace tachy::cuda
