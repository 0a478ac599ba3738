#include "plan/stage.h"

#include <gmock/gmock.h>

#include "core/error.h"
#include "nn/layers.h"
#include "plan/compile.h"

namespace tachy::test {
namespace {

constexpr int64_t kStageWidth = 256;

Plan two_layers(bool share_state) {
  nn::RandomWeights source(1);
  Graph graph;
  const nn::Weights w(graph, source);
  graph.begin_entry("first");
  const Value x = graph.input("x", DType::f32, {1, 4, kStageWidth});
  const Value kept = graph.state("kept", DType::f32, x.shape());
  write(kept, nn::project(x, w / "first", kStageWidth), graph.input("zero", DType::i32, {1}));
  graph.begin_entry("second");
  const Value y = share_state ? kept : graph.input("y", DType::f32, x.shape());
  graph.output("z", nn::project(y, w / "second", 2 * kStageWidth));
  return compile(graph, {.precision = Precision::bf16});
}

TEST(Stage, HoldsOnlyItsOwnWeightsAndState) {
  const Plan whole = two_layers(/*share_state=*/false);
  const Plan first = stage_of(whole, 0, 1);
  const Plan second = stage_of(whole, 1, 2);
  constexpr int64_t kMatrixBytes = 2 * kStageWidth * kStageWidth;
  EXPECT_EQ(first.bytes(Region::constant), kMatrixBytes);
  EXPECT_EQ(second.bytes(Region::constant), 2 * kMatrixBytes);
  EXPECT_EQ(first.bytes(Region::state), whole.bytes(Region::state));
  EXPECT_EQ(second.bytes(Region::state), 0);
  EXPECT_EQ(first.setup.size() + second.setup.size(), whole.setup.size());
  EXPECT_TRUE(second.entries.at(0).steps.empty());
}

TEST(Stage, RefusesSharedState) {
  EXPECT_THAT([] { stage_of(two_layers(/*share_state=*/true), 1, 2); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("shares state")));
}

}  // namespace
}  // namespace tachy::test
