#include "tools/quant/quantiser_graph.h"

#include <gtest/gtest.h>

#include "plan/compile.h"
#include "plan/cost.h"

namespace tachy::tools {
namespace {

// Each returns only a row, and a pass that skipped the others would flatter the benchmark.
TEST(QuantiserGraph, PlansMoveEveryByteThatIsCounted) {
  const QuantiserGraph cases;
  const Plan plan = compile(cases.graph, {});
  ASSERT_GT(cases.bytes.size(), 1);
  for (size_t i = 1; i < cases.bytes.size(); ++i) {
    double moved = 0;
    for (const Step& step : plan.entries[i].steps) moved += cost(step).bytes;
    EXPECT_GE(moved, cases.bytes[i]) << plan.entries[i].name;
  }
}

}  // namespace
}  // namespace tachy::tools
