// The fusions that a request's time depends on. A lost one changes no result, so only a count of steps can show it.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "backends/cpu/cpu.h"
#include "graph/quantize.h"
#include "nn/layers.h"
#include "nn/transformer/rotary.h"
#include "plan/epilogue.h"
#include "support/producers.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

constexpr int64_t kWidth = 256;
constexpr int64_t kHeadDim = 128;

Value norm(Value x, const nn::Weights& w) { return nn::rms(x, 1e-6F) * (w.weight({kWidth}) + 1); }

Value decoder_layer(Value x, const nn::Weights& w) {
  const nn::Rotary rotary(x.graph(), x.dim(1), kHeadDim, 100);
  Value h = norm(x, w / "norm1");
  const Value queries = rotary.project(h, w / "q", 2);
  const KeyValues context{rotary.project(h, w / "k", 1), nn::project(h, w / "v", kHeadDim)};
  x = x + nn::project(attention(queries, {context}, kHeadDim), w / "o", kWidth);
  h = norm(x, w / "norm2");
  const Value gate = gelu_tanh(nn::project(h, w / "gate", 2 * kWidth));
  return x + nn::project(gate * nn::project(h, w / "up", 2 * kWidth), w / "down", kWidth);
}

int64_t steps_per_layer(int64_t rows, Precision precision) {
  const auto steps = [&](int64_t depth) {
    Graph graph;
    HostWeights source;
    graph.begin_entry("test");
    Value x = graph.input("x", DType::f32, {1, rows, kWidth});
    for (int64_t i = 0; i < depth; ++i) x = decoder_layer(x, nn::Weights(graph, source) / i);
    graph.output("y", x);
    return std::ssize(compile(graph, {.precision = precision}).entries[0].steps);
  };
  return steps(3) - steps(2);
}

TEST(Fuse, RotationAddsNoStepToFewRowsAndTwoToMany) {
  for (const int64_t rows : {int64_t{1}, kFewRows}) EXPECT_EQ(steps_per_layer(rows, Precision::int8), 5);
  EXPECT_EQ(steps_per_layer(kFewRows + 1, Precision::int8), steps_per_layer(kFewRows + 1, Precision::fp8) + 2);
}

TEST(Fuse, ManyRowsReachTheirRotationInBf16) {
  Graph graph;
  HostWeights source;
  graph.begin_entry("test");
  graph.output("y", decoder_layer(graph.input("x", DType::f32, {1, kFewRows + 1, kWidth}), {graph, source}));
  const Plan plan = compile(graph, {.precision = Precision::int8});
  std::vector<DType> sources;
  for (const Step& step : plan.entries[0].steps) {
    for (const Program* program : programs(step)) {
      if (!rotates(*program)) continue;
      EXPECT_TRUE(std::holds_alternative<Program>(step.work));
      sources.push_back(program->loads.front().view.dtype);
    }
  }
  // The heads, the second norm's input, and the gated pair.
  EXPECT_THAT(sources, testing::ElementsAre(DType::bf16, DType::f32, DType::bf16));
}

TEST(Fuse, RotationIsItsMatrixWhereverItRuns) {
  for (const int64_t columns : {16, 48, 64, 80, 96, 304, 1136}) {
    Graph graph;
    HostWeights source;
    graph.begin_entry("test");
    const Inputs inputs{{"x", uniform(1, {1, 3, columns})}};
    const Value x = graph.input("x", DType::f32, inputs.at("x").shape);
    graph.output("alone", rotate_blocks(x));
    graph.output("after a matmul", rotate_blocks(nn::project(x, {graph, source}, columns)));
    graph.output("after an attention", rotate_blocks(attention(x, {{x, x}}, 16)));
    graph.output("after short spans", rotate_blocks(nn::rms(x * 2, 1e-6F, 8)));
    EXPECT_LT(error(Runner(graph, cpu::load).run(inputs), Reference(graph).run(inputs)), 1e-5) << columns;
  }
}

TEST(Fuse, AValueThatEveryStepJoinsDoesNotHoldAllTheirMemory) {
  const auto scratch = [](int steps) {
    Graph graph;
    graph.begin_entry("test");
    const Value context = graph.input("context", DType::f32, {1, 100, kWidth}) * 2;
    Value x = graph.input("x", DType::f32, {1, 4, kWidth});
    for (int step = 0; step < steps; ++step) {
      const Value all = concat({context, x}, 1);
      x = attention(x, {{all, all}}, kHeadDim);
    }
    graph.output("y", x);
    return compile(graph, {}).bytes(Region::scratch);
  };
  EXPECT_LT(scratch(30), 2 * scratch(3));
}

TEST(Fuse, BranchesThatAMatmulJoinsAreRoundedByTheirOwnSteps) {
  Graph graph;
  HostWeights source;
  const nn::Weights w(graph, source);
  graph.begin_entry("test");
  const Inputs inputs{{"x", uniform(1, {1, kFewRows + 6, kWidth})}};
  const Value x = graph.input("x", DType::f32, inputs.at("x").shape);
  const Value quiet = nn::project(x, w / "quiet", kWidth) * 0.01F;
  const Value both =
      concat({attention(quiet, {{quiet, quiet}}, kHeadDim), nn::project(x, w / "loud", 3 * kHeadDim)}, -1);
  graph.output("y", nn::project(both, w / "out", kWidth));

  const Outputs exact = Runner(graph, cpu::load, {}).run(inputs);
  for (const auto& [precision, limit] : {std::pair{Precision::bf16, 0.01}, {Precision::fp8, 0.06}}) {
    const Runner runner(graph, cpu::load, {.precision = precision});
    EXPECT_EQ(runner.plan().entries[0].steps.size(), 4);  // The first rounds x.
    EXPECT_LE(error(runner.run(inputs), exact), limit);
  }
}

TEST(Fuse, AnAttentionRoundsTheRowsOfBothItsStreams) {
  const auto write = [](Graph& graph, nn::WeightSource& source, bool as_one) {
    const nn::Weights w(graph, source);
    graph.begin_entry("test");
    const Value x = graph.input("x", DType::f32, {1, 150, kWidth});
    const auto attend = [&](Value queries) { return attention(queries, {{x, x}}, kHeadDim); };
    for (const auto& [name, first, end] : {std::tuple{"text", 0, 70}, {"picture", 70, 150}}) {
      const Value rows = as_one ? slice(attend(x), 1, first, end) : attend(slice(x, 1, first, end));
      graph.output(name, nn::project(rows, w / name, kWidth));
    }
  };
  HostWeights source;
  Graph joined;
  Graph apart;
  write(joined, source, true);
  write(apart, source, false);
  const Inputs inputs{{"x", uniform(1, {1, 150, kWidth})}};
  for (const Precision precision : {Precision::bf16, Precision::fp8, Precision::int8, Precision::mxfp4}) {
    const Runner runner(joined, cpu::load, {.precision = precision});
    EXPECT_EQ(runner.plan().entries[0].steps.size(), 4);  // The first rounds x.
    EXPECT_LE(error(runner.run(inputs), Runner(apart, cpu::load, {.precision = precision}).run(inputs)), 1e-6);
  }
}

TEST(Fuse, ADecoderLayerIsFiveStepsAndWithManyRowsTwoNormsMore) {
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp8}) {
    EXPECT_EQ(steps_per_layer(10, precision), 5) << precision_name(precision);
    EXPECT_EQ(steps_per_layer(200, precision), 7) << precision_name(precision);
  }
}

// NVFP4 is left out: it must know the whole tensor's largest value first.
TEST(Fuse, AnActivationAndItsQuantiserAreOneStep) {
  for (const Format format : {Format::fp8, Format::int8, Format::mxfp8, Format::mxfp4}) {
    for (const Rule rule : {Rule::max, Rule::second, Rule::search}) {
      Graph graph;
      graph.begin_entry("test");
      const Value x = gelu_tanh(graph.input("x", DType::bf16, {3, kWidth}) + graph.input("bias", DType::f32, {kWidth}));
      const Quantized quantized = quantize(x, format, ranges_by(rule, x, format));
      graph.output("y", dequantize(quantized));
      graph.output("codes", quantized.codes);
      EXPECT_EQ(compile(graph, {}).entries[0].steps.size(), 1) << traits(format).name;
    }
  }
}

TEST(Fuse, EveryProducerFeedsEveryFormatInOneStep) {
  for (const Format format : {Format::fp8, Format::int8, Format::mxfp8, Format::nvfp4, Format::mxfp4}) {
    const Producers producers(format, {3, 1066});
    const Runner fused(producers.graph, cpu::load);
    const Runner apart(producers.graph, cpu::load, {.fuse = false});
    for (size_t entry = 0; entry < tools::kProducerNames.size(); ++entry) {
      SCOPED_TRACE(fmt::format("{} to {}", tools::kProducerNames.at(entry), traits(format).name));
      EXPECT_EQ(fused.plan().entries[entry].steps.size(), 1);
      EXPECT_EQ(fused.run(producers.inputs, entry), apart.run(producers.inputs, entry));
    }
  }
}

TEST(Fuse, ALaterStepCanReadEitherHalfOfAGatedPair) {
  Graph graph;
  HostWeights source;
  const nn::Weights w(graph, source);
  graph.begin_entry("test");
  const Value x = graph.input("x", DType::f32, {3, 8});
  const Value gate = nn::project(x, w / "gate", 16);
  const Value up = nn::project(x, w / "up", 16);
  graph.output("y", nn::project(gate * up, w / "down", 16) + gate + up);

  const Runner runner(graph, cpu::load);
  const Inputs inputs{{"x", uniform(1, {3, 8})}};
  EXPECT_THAT(std::get<Matmul>(runner.plan().entries[0].steps[0].work).parts.at(0).first_rows, testing::SizeIs(2));
  EXPECT_LE(error(runner.run(inputs), Reference(graph).run(inputs)), 1e-6);
}

}  // namespace
}  // namespace tachy::test
