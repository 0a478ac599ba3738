// The kernels that π0 and trained real-time chunking add to π0.5's. These tests need NVRTC, but no GPU.
#include <gmock/gmock.h>

#include "backends/cuda/cuda.h"
#include "support/pi05.h"

namespace tachy::cuda {
namespace {

std::vector<std::string> hopper_warnings(pi05::Config config, const ChunkingSettings& chunking) {
  config.chunk = 10;
  config.steps = 2;
  config.vision.depth = config.language.depth = config.expert.depth = 3;
  const Graph graph = test::pi05_graph(
      config, {.min_cameras = 2, .max_cameras = 2, .min_tokens = 48, .max_tokens = 48, .chunking = chunking});
  return precompile(compile(graph, {.precision = Precision::fp8}), {"", 90, 132}, {}, no_progress);
}

TEST(Variants, Pi0WithAnotherBorderCompilesWithoutSpills) {
  EXPECT_THAT(hopper_warnings({.variant = pi05::Config::Variant::pi0, .border = -3, .centred = false}, {}),
              testing::IsEmpty());
}

TEST(Variants, TrainedChunkingCompilesWithoutSpills) {
  EXPECT_THAT(hopper_warnings({}, {.mode = ChunkingSettings::Mode::trained}), testing::IsEmpty());
}

}  // namespace
}  // namespace tachy::cuda
