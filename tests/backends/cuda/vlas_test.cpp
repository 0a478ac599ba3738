// SmolVLA and X-VLA at their published widths, with SYNTHETIC weights. These tests need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "models/smolvla/smolvla.h"
#include "models/xvla/xvla.h"

namespace tachy::cuda {
namespace {

std::vector<std::string> spills_on_hopper(const auto& config, const PolicySettings& settings, int64_t tokens) {
  nn::RandomWeights weights(1);
  Graph graph;
  add_act(graph, "act", weights, config, settings, {.cameras = 2, .tokens = tokens, .pixel_bytes = 3});
  return precompile(compile(graph, {.precision = Precision::bf16}), {"", 90, 132}, {}, no_progress);
}

TEST(CompilesSmolVla, WithoutSpills) {
  smolvla::Config config;
  config.vision.depth = 1;
  config.language.depth = config.expert.depth = 2;
  EXPECT_THAT(spills_on_hopper(config, {.image_size = 512, .steps = 1}, 48), testing::IsEmpty());
}

TEST(CompilesXvla, WithoutSpills) {
  xvla::Config config;
  config.vision.stages[2].depth = config.language.depth = 1;
  config.depth = 2;
  const PolicySettings settings{.chunk = 30, .action_width = 20, .state_width = 20, .steps = 1, .takes_state = true};
  EXPECT_THAT(spills_on_hopper(config, settings, 50), testing::IsEmpty());
}

}  // namespace
}  // namespace tachy::cuda
