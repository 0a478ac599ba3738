// π0-FAST at its published size, with SYNTHETIC weights. This test needs NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "models/pi0_fast/pi0_fast.h"

namespace tachy::cuda {
namespace {

TEST(CompilesPi0Fast, ItsStepsWithoutSpills) {
  nn::RandomWeights weights(1);
  pi0_fast::Config config{.context = 1000, .scored = std::vector<int32_t>(2052)};
  config.language.depth = 1;
  Graph graph;
  for (const auto add : {pi0_fast::decode, pi0_fast::confirm}) {
    graph.begin_entry(std::to_string(graph.entries().size()));
    add({graph, weights}, graph, config);
  }
  const Plan plan = compile(graph, {.precision = Precision::bf16});
  EXPECT_THAT(precompile(plan, {"", 90, 132}, {}, no_progress), testing::IsEmpty());
}

}  // namespace
}  // namespace tachy::cuda
