#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using testing::ElementsAre;

constexpr int64_t kRows = 40;
constexpr int64_t kWidth = 32;

class DropRows : public testing::TestWithParam<int64_t> {
 protected:
  DropRows() { graph_.begin_entry("test"); }

  Value layer(std::optional<Value> bias = {}) {
    const Value x = graph_.input("x", DType::f32, {GetParam(), kRows, kWidth});
    const nn::Weights w(graph_, source_);
    const nn::Rotary rotary(graph_, kRows, 16, 100);
    const Value h = nn::rms_norm(x, w / "norm", 1e-6F);
    const Value queries = rotary.project_and_norm(h, w / "q", 2, w / "q norm", 1e-6F);
    const KeyValues seen{rotary.project(h, w / "k", 1), nn::project(h, w / "v", 16)};
    return x + nn::linear(silu(attention(queries, seen, 16, {.scale = 0.25F, .bias = bias})), w / "o", kWidth);
  }

  // The rows of a sequence that each matmul and attention computes, once the result is known to be right.
  std::vector<int64_t> computed_rows() {
    const Inputs inputs{{"x", uniform(1, {GetParam(), kRows, kWidth})}};
    const Runner runner(graph_, cpu::load);
    EXPECT_LE(error(runner.run(inputs), Reference(graph_).run(inputs)), 1e-5);
    std::vector<int64_t> rows;
    for (const Step& step : runner.plan().entries[0].steps) {
      if (!std::holds_alternative<Program>(step.work)) rows.push_back(programs(step).front()->domain[1]);
    }
    return rows;
  }

  nn::RandomWeights source_{1};
  Graph graph_;
};

TEST_P(DropRows, LeavesAllRowsOnlyToKeysAndValues) {
  graph_.output("y", slice(layer(), 1, 31, 38) * 2);
  EXPECT_THAT(computed_rows(), ElementsAre(7, kRows, 7, 7));
}

TEST_P(DropRows, TakesABiasAlong) {
  graph_.output("y", slice(layer(graph_.tensor("bias", uniform(2, {1, 2, kRows, kRows}))), 1, 31, 38) * 2);
  EXPECT_THAT(computed_rows(), ElementsAre(7, kRows, 7, 7));
}

TEST_P(DropRows, CoversEverySliceThatIsRead) {
  const Value y = layer();
  graph_.output("early", slice(slice(y, 1, 3, 5), 2, 7, 20));
  graph_.output("late", slice(y, 1, 9, 12));
  EXPECT_THAT(computed_rows(), ElementsAre(9, kRows, 9, 9));
}

TEST_P(DropRows, KeepsWhatSomethingElseReads) {
  const Value y = layer();
  graph_.output("few", slice(y, 1, 0, 2));
  graph_.output("turned", slice(permute(y, {0, 2, 1}), 1, 0, 2));
  EXPECT_THAT(computed_rows(), ElementsAre(kRows, kRows, kRows));
}

TEST_P(DropRows, DoesNotTakeATransposedColumnForASlice) {
  graph_.output("y", permute(reduce(Reduction::sum, layer()), {0, 2, 1}) * 2);
  EXPECT_THAT(computed_rows(), ElementsAre(kRows, kRows, kRows));
}

TEST_P(DropRows, DoesNotSplitAMatmulForAFewRows) {
  graph_.output("y", slice(layer(), 1, 1, kRows));
  EXPECT_THAT(computed_rows(), ElementsAre(kRows, kRows, kRows));
}

INSTANTIATE_TEST_SUITE_P(Batches, DropRows, testing::Values(1, 3));

}  // namespace
}  // namespace tachy::test
