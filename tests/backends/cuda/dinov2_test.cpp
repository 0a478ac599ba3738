// DINOv2 at its smallest published widths, with SYNTHETIC weights. These tests need NVRTC, but no card.
#include "models/dinov2/dinov2.h"

#include <gmock/gmock.h>

#include "runtime/engine.h"

namespace tachy::cuda {
namespace {

std::vector<std::string> warnings(int capability, Precision precision) {
  nn::RandomWeights weights(1);
  Graph graph;
  graph.begin_entry("tokens");
  graph.output("tokens", dinov2::tokens(graph.input("images", DType::f32, {2, 224, 224, 3}), weights, {.depth = 2}));
  return precompile(compile(graph, {.precision = precision}), {"", capability, 132}, {}, no_progress);
}

TEST(CompilesDinov2, WithoutSpills) {
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp8}) {
    EXPECT_THAT(warnings(90, precision), testing::IsEmpty()) << precision_name(precision);
  }
}

TEST(CompilesDinov2, WithoutSpillsOnThePortableKernels) {
  EXPECT_THAT(warnings(89, Precision::fp8), testing::IsEmpty());
}

}  // namespace
}  // namespace tachy::cuda
