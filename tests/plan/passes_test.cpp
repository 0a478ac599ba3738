// Properties of the passes, on random graphs. RC_PARAMS="seed=2 max_success=5000" tries more of them.
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>

#include "backends/cpu/cpu.h"
#include "graph/quantize.h"
#include "nn/layers.h"
#include "plan/cost.h"
#include "support/random_graph.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

// `property` says whether its graph was a telling case. Returns the share that were.
double for_random_graphs(const std::function<bool(const RandomGraph&)>& property, Ending ending = Ending::whole) {
  setenv("RC_PARAMS", "seed=1 max_success=100 noshrink=1", /*replace=*/0);
  double cases = 0;
  double telling = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto seed = *rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint32_t>());
    cases += 1;
    telling += property(random_graph(seed, ending)) ? 1 : 0;
  }));
  testing::Test::RecordProperty("telling", std::to_string(telling / cases));
  return telling / cases;
}

// The largest error of any entry point's outputs.
double difference(const RandomGraph& random, auto&& found, auto&& truth) {
  double worst = 0;
  for (size_t entry = 0; entry < random.inputs.size(); ++entry) {
    worst = std::max(worst, error(found.run(random.inputs[entry], entry), truth.run(random.inputs[entry], entry)));
  }
  return worst;
}

int64_t count_steps(const Plan& plan, const std::function<bool(const Step&)>& counts) {
  int64_t count = 0;
  for (const EntryPoint& entry : plan.entries) count += std::ranges::count_if(entry.steps, counts);
  return count;
}

int64_t steps(const Plan& plan) {
  return count_steps(plan, [](const Step&) { return true; });
}

int64_t matmuls(const Plan& plan) {
  return count_steps(plan, [](const Step& step) { return std::holds_alternative<Matmul>(step.work); });
}

int64_t row_steps(const Plan& plan) {
  return count_steps(plan, [](const Step& step) {
    const auto* program = std::get_if<Program>(&step.work);
    return program != nullptr && program->span > 0;
  });
}

int64_t moved_bytes(const Plan& plan) {
  double bytes = 0;
  for (const EntryPoint& entry : plan.entries) {
    for (const Step& step : entry.steps) bytes += cost(step).bytes;
  }
  return static_cast<int64_t>(bytes);
}

int64_t scratch_bytes(const Plan& plan) { return plan.bytes(Region::scratch); }

struct Pass {
  const char* name;
  bool PlanOptions::* enabled;
  int64_t (*cost)(const Plan&);  // What the pass is there to lower.
  double share;                  // Of the graphs in which it must, at least.
  Ending ending = Ending::whole;
};

constexpr std::array kPasses{
    Pass{"drop_rows", &PlanOptions::drop_rows, moved_bytes, 0.2, Ending::sliced},
    Pass{"drop_unused", &PlanOptions::drop_unused, steps, 0.3},
    Pass{"defer_norms", &PlanOptions::defer_norms, row_steps, 0.15},
    Pass{"merge_weights", &PlanOptions::merge_weights, matmuls, 0.5},
    Pass{"fold", &PlanOptions::fold, steps, 0.5},
    Pass{"fuse", &PlanOptions::fuse, steps, 0.9},
    Pass{"share_memory", &PlanOptions::share_memory, scratch_bytes, 0.8},
};

class EachPass : public testing::TestWithParam<Pass> {};

TEST_P(EachPass, LowersItsCostAndKeepsTheResult) {
  const Pass& pass = GetParam();
  PlanOptions options;
  options.*pass.enabled = false;
  const auto improves = [&](const RandomGraph& random) {
    const Runner with(random.graph, cpu::load);
    const Runner without(random.graph, cpu::load, options);
    RC_ASSERT(difference(random, with, without) <= 1e-5);
    return pass.cost(with.plan()) < pass.cost(without.plan());
  };
  EXPECT_GE(for_random_graphs(improves, pass.ending), pass.share);
}

INSTANTIATE_TEST_SUITE_P(, EachPass, testing::ValuesIn(kPasses), [](const auto& info) { return info.param.name; });

PlanOptions any_passes() {
  PlanOptions options;
  for (const Pass& pass : kPasses) options.*pass.enabled = *rc::gen::weightedElement<bool>({{3, true}, {1, false}});
  return options;
}

TEST(Passes, TogetherOrInAnySubsetKeepTheGraphsMeaning) {
  for_random_graphs([](const RandomGraph& random) {
    RC_ASSERT(difference(random, Runner(random.graph, cpu::load, any_passes()), Reference(random.graph)) <= 1e-5);
    return true;
  });
}

// Returns the share of graphs that have a matmul on `operands`.
double expect_near_fp32(const PlanOptions& options, DType operands, double tolerance) {
  return for_random_graphs([&](const RandomGraph& random) {
    const Runner narrow(random.graph, cpu::load, options);
    RC_ASSERT(difference(random, narrow, Runner(random.graph, cpu::load)) <= tolerance);
    return count_steps(narrow.plan(), [&](const Step& step) {
             const auto* matmul = std::get_if<Matmul>(&step.work);
             return matmul != nullptr && matmul->x.dtype == operands && matmul->w.dtype == operands;
           }) > 0;
  });
}

TEST(Precision, Bf16StaysNearFp32) {
  EXPECT_GE(expect_near_fp32({.precision = Precision::bf16}, DType::bf16, 0.02), 0.7);
}

TEST(Precision, Fp8StaysNearFp32) { EXPECT_GE(expect_near_fp32({.precision = Precision::fp8}, DType::e4m3, 0.2), 0.5); }

TEST(Precision, Int8StaysNearFp32) { EXPECT_GE(expect_near_fp32({.precision = Precision::int8}, DType::i8, 0.1), 0.5); }

TEST(Precision, PackedWeightsActAsTheirValues) {
  constexpr int64_t kDepth = 272;  // Past a chunk, and with a short last block of 32.
  for (const auto& [precision, format] : {std::pair{Precision::mxfp8, Format::mxfp8},
                                          {Precision::nvfp4, Format::nvfp4},
                                          {Precision::mxfp4, Format::mxfp4}}) {
    HostWeights source;
    const auto write = [&](const auto& weight) {
      Graph graph;
      graph.begin_entry("test");
      const nn::Weights w(graph, source);
      const Value x = cast(nn::project(graph.input("x", DType::f32, {5, 8}), w / "thin", kDepth), DType::bf16);
      graph.output("a", matmul(x, weight((w / "a").weight({70, kDepth}))));
      graph.output("b", matmul(x, weight((w / "b").weight({301, kDepth}) * 100)));
      return graph;
    };
    const Graph plain = write([](Value w) { return w; });
    const Graph rounded = write([f = format](Value w) { return dequantize(quantize(w, f, largest_of_blocks(w, f))); });
    const Runner packed(plain, cpu::load, {.precision = precision, .plain = true});
    const Inputs inputs{{"x", uniform(1, {5, 8})}};
    EXPECT_LT(error(packed.run(inputs), Runner(rounded, cpu::load).run(inputs)), 1e-6);
    EXPECT_EQ(matmuls(packed.plan()), 2);
    EXPECT_EQ(std::get<Matmul>(packed.plan().entries[0].steps.back().work).w.dtype, traits(format).codes);
  }
}

TEST(Precision, Fp8WithOneScaleARowStaysNearFp32) {
  EXPECT_GE(expect_near_fp32({.precision = Precision::fp8, .block_scales = false}, DType::e4m3, 0.2), 0.5);
}

TEST(Precision, Fp8LeavesAFirstLayerAndAProjectorInBf16) {
  constexpr int64_t kWidth = 128;
  Graph graph;
  HostWeights source;
  const nn::Weights w(graph, source);
  graph.begin_entry("test");
  Value x = nn::linear(graph.input("patches", DType::f32, {1, 8, kWidth}), w / "embed", kWidth);
  x = x + nn::linear(x, w / "block", kWidth);
  const Value words = graph.input("words", DType::f32, {1, 4, kWidth});
  graph.output("y", concat({nn::linear(x, w / "projector", kWidth), words}, 1));

  const Plan plan = compile(graph, {.precision = Precision::fp8});
  std::vector<DType> operands;
  for (const Step& step : plan.entries[0].steps) {
    if (const auto* matmul = std::get_if<Matmul>(&step.work)) operands.push_back(matmul->x.dtype);
  }
  EXPECT_THAT(operands, testing::ElementsAre(DType::bf16, DType::e4m3, DType::bf16));
}

TEST(Precision, ABiasOfScoresStaysFloat32) {
  Graph graph;
  graph.begin_entry("test");
  const Value x = graph.input("x", DType::f32, {1, 3, 8});
  graph.output("y", attention(x, {x, x}, 4, {.bias = graph.input("bias", DType::f32, {1, 1, 3, 3})}));
  const Plan plan = compile(graph, {.precision = Precision::bf16});
  const auto& step = std::get<Attention>(plan.entries[0].steps.back().work);
  EXPECT_EQ(step.queries.dtype, DType::bf16);
  EXPECT_EQ(step.bias.value().dtype, DType::f32);
}

TEST(Precision, JoinedKeysAndValuesStayInFp8AndTakeNoStep) {
  constexpr int64_t kWidth = 128;
  Graph graph;
  HostWeights source;
  const nn::Weights w(graph, source);
  graph.begin_entry("test");
  const auto embed = [&](const char* name, int64_t rows) {
    return nn::linear(graph.input(name, DType::f32, {1, rows, 8}), w / "embed", kWidth);
  };
  const Value first = embed("first", 1);
  const Value rest = embed("rest", 70);
  const Value keys = concat({nn::project(first, w / "k", kWidth), nn::project(rest, w / "k", kWidth)}, 1);
  graph.output("y", attention(rest, {{keys, keys}}, kWidth));

  const Plan plan = compile(graph, {.precision = Precision::fp8});
  std::vector<DType> operands;
  for (const Step& step : plan.entries[0].steps) operands.push_back(cost(step).operands);
  EXPECT_THAT(operands, testing::ElementsAre(DType::f32, DType::f32, DType::e4m3, DType::e4m3, DType::bf16));
}

// The bytes of its region that a view spans.
std::pair<int64_t, int64_t> extent(const Plan& plan, const View& view) {
  int64_t last = view.offset;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) last += (view.shape[axis] - 1) * view.strides[axis];
  const int64_t start = plan.buffers[view.buffer].offset;
  return {start + bytes_of(view.dtype, view.offset), start + bytes_of(view.dtype, last + 1)};
}

void assert_sound(const Plan& plan, const Step& step) {
  for (const auto& views : {reads(step), writes(step)}) {
    for (const View* view : views) {
      const Buffer& buffer = plan.buffers.at(view->buffer);
      RC_ASSERT(buffer.offset % 256 == 0);
      RC_ASSERT(extent(plan, *view).second <= buffer.offset + buffer.bytes);
      RC_ASSERT(buffer.offset + buffer.bytes <= plan.bytes(buffer.region));
    }
  }
  for (const View* written : writes(step)) {
    RC_ASSERT(!plan.buffers[written->buffer].source);
    const auto [begin, end] = extent(plan, *written);
    for (const View* read : reads(step)) {
      if (plan.buffers[read->buffer].region != plan.buffers[written->buffer].region) continue;
      RC_ASSERT(extent(plan, *read).second <= begin || end <= extent(plan, *read).first);
    }
  }
}

// The CPU would forgive some of these, as it loads a piece of a row before it stores it. A GPU does not.
TEST(Plans, StayInsideTheirBuffersAndNeverWriteWhatTheyRead) {
  for_random_graphs([](const RandomGraph& random) {
    PlanOptions options = any_passes();
    options.precision =
        *rc::gen::element(Precision::fp32, Precision::bf16, Precision::fp8, Precision::int8, Precision::nvfp4);
    const Plan plan = compile(random.graph, options);
    for (const Step& step : plan.setup) assert_sound(plan, step);
    for (const EntryPoint& entry : plan.entries) {
      for (const Step& step : entry.steps) assert_sound(plan, step);
    }
    return true;
  });
}

}  // namespace
}  // namespace tachy::test
