// The routines on values that can be checked by hand.
#include "graph/routines.h"

#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "support/sampling.h"

namespace tachy::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Sample, HasTransformersProbabilities) { expect_transformers_probabilities(cpu::load); }
TEST(Sample, CopesWithTiesAndExtremes) { expect_sampling_at_the_edges(cpu::load); }

TEST(TopK, PutsTheFirstOfEqualsFirst) {
  Graph graph;
  graph.begin_entry("test");
  graph.output("y", top_k(graph.input("x", DType::f32, {2, 5}), 3));
  const Inputs inputs{{"x", tensor_of(DType::f32, {2, 5}, {1, 7, -3, 7, 2, -0.0F, 0, -1, -INFINITY, -2})}};
  EXPECT_THAT(Runner(graph, cpu::load).run(inputs).at("y"), ElementsAre(1, 3, 4, 0, 1, 2));
}

TEST(GroupRows, GivesEachChosenGroupWholeTiles) {
  Graph graph;
  graph.begin_entry("test");
  const Groups groups = group_rows(graph.input("choices", DType::i32, {1, 3, 2}), 4);
  graph.output("slots", groups.slots);
  graph.output("sources", groups.sources);
  graph.output("groups", groups.groups);
  const Outputs found =
      Runner(graph, cpu::load).run({{"choices", tensor_of(DType::i32, {1, 3, 2}, {3, 0, 1, 3, 3, 1})}});
  ASSERT_EQ(groups.tile, 64);
  EXPECT_THAT(found.at("slots"), ElementsAre(128, 0, 64, 129, 130, 65));
  EXPECT_THAT(std::span(found.at("sources")).subspan(128, 4), ElementsAre(0, 1, 2, 0));
  EXPECT_THAT(std::span(found.at("groups")).subspan(63, 4), ElementsAre(-1, 1, 1, -1));
  EXPECT_THAT(std::span(found.at("groups")).subspan(131), Each(-1));
}

TEST(Encode, PacksCodesFromTheLowestBitOn) {
  Graph graph;
  graph.begin_entry("test");
  const Value codebook = graph.tensor("codebook", tensor_of(DType::f32, {4}, {-0.75F, -0.125F, 0.125F, 0.75F}));
  graph.output("y", encode(graph.input("x", DType::f32, {1, 32}), 32, codebook));
  std::vector<float> x(32);
  std::ranges::copy(std::array{1.F, -1.F, 1.F, 0.F, -1.F}, x.begin());
  // 2.0F, and then codes 3, 0, 3, 1 and 0, 1, 1, 1: zero has only one midpoint below it.
  EXPECT_THAT(Runner(graph, cpu::load).run({{"x", tensor_of(DType::f32, {1, 32}, x)}}).at("y"),
              ElementsAre(0, 0, 0, 0x40, 0x73, 0x54, 0x55, 0x55, 0x55, 0x55, 0x55, 0x55));
}

}  // namespace
}  // namespace tachy::test
