// GR00T at its published widths, with SYNTHETIC weights. These tests need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "models/groot/groot.h"

namespace tachy::cuda {
namespace {

Plan groot_plan(Precision precision, int64_t blocks) {
  const groot::Config config{.backbone = {.vision = {1, 16, 64}, .deepstack = {0}, .text = {2, 16, 128}},
                             .mixer = {1, 32, 64},
                             .dit = {blocks, 32, 48},
                             .steps = 1};
  nn::RandomWeights weights(1);
  Graph graph;
  groot::add_act(graph, "act", weights, config, {.frames = 2, .shown = {0, 1}});
  return compile(graph, {.precision = precision});
}

TEST(CompilesGroot, WithoutSpills) {
  EXPECT_THAT(precompile(groot_plan(Precision::bf16, 3), {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

// Its layer norms have none of their own.
TEST(PlansGroot, WithFiveStepsForEachBlockOfItsDit) {
  const auto steps = [](int64_t blocks) { return groot_plan(Precision::bf16, blocks).entries.front().steps.size(); };
  EXPECT_EQ(steps(8) - steps(4), 4 * 5);
}

}  // namespace
}  // namespace tachy::cuda
