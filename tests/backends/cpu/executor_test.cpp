#include <gmock/gmock.h>
#include <omp.h>

#include "backends/cpu/cpu.h"
#include "core/error.h"
#include "graph/ops.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::ThrowsMessage;

// Two steps, each large enough to be shared among threads, and a set-up.
struct Block {
  Graph graph;
  HostTensor weights = uniform(1, {300, 520}, DType::bf16, 0.1F);
  Inputs inputs{{"x", uniform(2, {1, 150, 520})}};

  Block() {
    graph.begin_entry("block");
    const Value product = matmul(graph.input("x", DType::f32, {1, 150, 520}), graph.tensor("w", weights));
    const Value h = product * silu(graph.tensor("scale", uniform(3, {300})));
    graph.output("y", attention(h, {{h, h}}, 50));
  }
};

TEST(Executor, GivesTheSameBitsWithAnyNumberOfThreads) {
  const Block block;
  const Runner runner(block.graph, cpu::load);
  const int usual = omp_get_max_threads();
  omp_set_num_threads(1);
  const Outputs alone = runner.run(block.inputs);
  EXPECT_LE(error(alone, Reference(block.graph).run(block.inputs)), 1e-6);
  for (const int threads : {2, 3, 7}) {
    omp_set_num_threads(threads);
    EXPECT_TRUE(runner.run(block.inputs) == alone) << threads << " threads";
  }
  omp_set_num_threads(usual);
}

TEST(Executor, RunsAndProfilesStepByStep) {
  const Block block;
  const Runner runner(block.graph, cpu::load);
  Executor& executor = runner.executor();
  const Numbers whole = runner.run(block.inputs).at("y");
  const auto output = [&] {
    std::vector<float> y(whole.size());
    executor.read(runner.plan().entries[0].outputs.at("y").buffer, 0, std::as_writable_bytes(std::span(y)));
    return Numbers(y.begin(), y.end());
  };

  runner.write(block.inputs);
  ASSERT_EQ(executor.kernel_count(0), 2);
  executor.run_step(0, 0);
  EXPECT_TRUE(std::isnan(output()[0]));
  executor.run_step(0, 1);
  EXPECT_TRUE(output() == whole);

  runner.write(block.inputs);
  EXPECT_THAT(executor.profile(0),
              ElementsAre(testing::Field(&StepTime::kernel, "matmul"), testing::Field(&StepTime::kernel, "attention")));
  EXPECT_TRUE(output() == whole);
}

TEST(Executor, ReportsTheSetUpsProgress) {
  Graph graph;
  graph.begin_entry("test");
  graph.output("a", silu(graph.tensor("a", uniform(1, {3}))));
  graph.output("b", silu(graph.tensor("b", uniform(2, {4}))));
  const Plan plan = compile(graph, {});
  std::vector<int64_t> left;
  cpu::load(plan, [&](std::string_view, int64_t done, int64_t total) { left.push_back(total - done); });
  EXPECT_THAT(left, ElementsAre(1, 0));
}

TEST(Executor, ReadsWeightsInPlaceAndNeverWritesThem) {
  const Block block;
  const Runner runner(block.graph, cpu::load);
  const int buffer = std::get<Matmul>(runner.plan().entries[0].steps[0].work).w.buffer;
  std::array<std::byte, 4> bytes{};
  runner.executor().read(buffer, 10, bytes);
  EXPECT_TRUE(std::ranges::equal(bytes, block.weights.as<std::byte>().subspan(10, 4)));
  EXPECT_THAT([&] { runner.executor().write(buffer, 0, bytes); }, ThrowsMessage<Error>(HasSubstr("is a weight")));
}

TEST(Executor, RefusesCopiesOutsideItsBuffers) {
  const Block block;
  const Runner runner(block.graph, cpu::load);
  const Plan& plan = runner.plan();
  const int input = plan.entries[0].inputs.at("x").buffer;
  std::array<std::byte, 4> bytes{};
  for (const int64_t offset : {int64_t{-1}, plan.buffers[input].bytes - 3}) {
    EXPECT_THAT([&] { runner.executor().write(input, offset, bytes); }, ThrowsMessage<Error>(HasSubstr("do not fit")));
  }
  EXPECT_THAT([&] { runner.executor().read(reads(plan.setup[0])[0]->buffer, 0, bytes); },
              ThrowsMessage<Error>(HasSubstr("released")));
}

TEST(Executor, LeavesPaddingRowsAlone) {
  Graph graph;
  graph.begin_entry("test");
  const Value x = graph.input("x", DType::f32, {1, 3, 1});
  const Value rows = with_length(x, graph.input("count", DType::i32, {1}));
  graph.output("program", rows * 2);
  graph.output("matmul", matmul(rows, graph.tensor("w", uniform(1, {1, 1}))));
  graph.output("attention", attention(rows, {{x, x}}, 1));
  const Runner runner(graph, cpu::load);
  runner.run({{"x", uniform(2, {1, 3, 1})}, {"count", counts_of({2})}});
  for (const auto& [name, view] : runner.plan().entries[0].outputs) {
    std::array<float, 3> y{};
    runner.executor().read(view.buffer, 0, std::as_writable_bytes(std::span(y)));
    EXPECT_TRUE(!std::isnan(y[1]) && std::isnan(y[2])) << name;
  }
}

TEST(State, StartsAsZerosAndPassesBetweenEntryPoints) {
  Graph graph;
  graph.begin_entry("append");
  const Value rows = with_length(graph.input("rows", DType::f32, {2, 2, 1}), graph.input("count", DType::i32, {2}));
  write(graph.state("cache", DType::bf16, {2, 4, 1}), rows, graph.input("at", DType::i32, {2}), 1);
  graph.begin_entry("look");
  graph.output("cache", graph.state("cache", DType::bf16, {2, 4, 1}));

  const Runner runner(graph, cpu::load);
  const auto append = [&](const std::vector<float>& elements, const HostTensor& count, const HostTensor& at) {
    runner.run({{"rows", tensor_of(DType::f32, {2, 2, 1}, elements)}, {"count", count}, {"at", at}}, 0);
    return runner.run({}, 1).at("cache");
  };
  EXPECT_THAT(append({1, kNan, 2, 3}, counts_of({1, 2}), counts_of({0, 1})), ElementsAre(0, 1, 0, 0, 0, 0, 2, 3));
  // Both sequences go round their rings, and 257 is rounded.
  EXPECT_THAT(append({4, 5, 6, 257}, counts_of({2, 2}), counts_of({2, 6})), ElementsAre(5, 1, 0, 4, 256, 0, 2, 6));
}

TEST(State, ServesAsAKeyValueCache) {
  Graph graph;
  graph.begin_entry("decode");
  const Value x = graph.input("x", DType::f32, {2, 1, 12});
  const Value seen = graph.input("seen", DType::i32, {2});
  const auto cached = [&](const std::string& name, uint32_t seed) {
    const Value row = matmul(x, graph.tensor(name, uniform(seed, {6, 12})));
    return with_length(write(graph.state(name, DType::f32, {2, 8, 6}), row, seen), seen, 1);
  };
  graph.output("y", attention(x, {{cached("keys", 1), cached("values", 2)}}, 6));

  const Runner runner(graph, cpu::load);
  Reference reference(graph);
  for (int32_t step = 0; step < 5; ++step) {
    const Inputs inputs{{"x", uniform(10 + step, {2, 1, 12})}, {"seen", counts_of({step, step / 2})}};
    EXPECT_LE(error(runner.run(inputs), reference.run(inputs)), 1e-6) << "step " << step;
  }
}

TEST(Taps, ShowValuesInsideAFusedStep) {
  Graph graph({"doubled"});
  graph.begin_entry("test");
  const Value doubled = graph.input("x", DType::f32, {2}) * 2;
  graph.tap("doubled", doubled);
  graph.tap("not asked for", doubled + 5);
  graph.output("y", doubled + 1);
  const Runner runner(graph, cpu::load);
  const Outputs outputs = runner.run({{"x", tensor_of(DType::f32, {2}, {1, 2})}});
  EXPECT_EQ(runner.executor().kernel_count(0), 1);
  ASSERT_THAT(outputs, ElementsAre(Key("doubled"), Key("y")));
  EXPECT_THAT(outputs.at("doubled"), ElementsAre(2, 4));
  EXPECT_THAT(outputs.at("y"), ElementsAre(3, 5));
}

}  // namespace
}  // namespace tachy::test
