// ACT and Diffusion Policy at their published sizes, with SYNTHETIC weights. These tests need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "models/diffusion/diffusion.h"
#include "registry/registry.h"

namespace tachy::cuda {
namespace {

Plan diffusion_plan(int64_t steps) {
  nn::RandomWeights weights(1);
  const diffusion::Config config;
  Graph graph;
  graph.begin_entry("test");
  const diffusion::Inputs inputs{.state = graph.input("state", DType::f32, {1, 2, 6}),
                                 .noise = graph.input("noise", DType::f32, {1, steps * config.unet.horizon, 6})};
  graph.output("actions", diffusion::sample(inputs, weights, config, steps, 32));
  return compile(graph, {.precision = Precision::bf16});
}

TEST(CompilesAct, WithoutSpills) {
  const std::unique_ptr<Model> model = find_source_or_preset("act").open({});
  const Plan plan = compile(model->blueprint().write(), {.precision = Precision::bf16});
  EXPECT_THAT(precompile(plan, {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

TEST(CompilesDiffusion, WithoutSpills) {
  EXPECT_THAT(precompile(diffusion_plan(3), {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

// A denoising step has 35 convolutions, 25 norms, and at most three copies that join the skips.
TEST(PlansDiffusion, WithOneStepForEachNorm) {
  const auto steps = [](int64_t count) { return diffusion_plan(count).entries.front().steps.size(); };
  EXPECT_LE(steps(4) - steps(3), 35 + 25 + 3);
}

}  // namespace
}  // namespace tachy::cuda
