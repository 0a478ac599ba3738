// The first load's check must pass every right kernel and fail every wrong one, for each step of each model. Here both
// are the CPU back end, with noise or with a fault. Weights are SYNTHETIC.
#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "backends/compare.h"
#include "backends/cpu/cpu.h"
#include "backends/cuda/tuning/kernel_check.h"
#include "backends/cuda/tuning/tuning_table.h"
#include "models/cosmos3/network.h"
#include "models/decoder/family.h"
#include "models/flux/pipeline.h"
#include "plan/cost.h"
#include "quant/formats.h"
#include "support/pi05.h"

namespace tachy::cuda {
namespace {

using Instruction = Program::Instruction;
using Kind = Instruction::Kind;

// Sums are off by as much as rounding them to bf16 would make them, and float32 arithmetic by a few bits.
void add_noise(Program& program, DType operands) {
  std::vector<Instruction> code;
  std::vector<int> moved;
  const auto add = [&](const Instruction& instruction) {
    code.push_back(instruction);
    return static_cast<int>(code.size()) - 1;
  };
  const auto apply = [&](Fn fn, int a, int b = -1) { return add({.kind = Kind::apply, .a = a, .b = b, .fn = fn}); };
  for (Instruction each : program.code) {
    if (each.kind == Kind::apply || each.kind == Kind::reduce) each.a = moved[each.a];
    if (each.kind == Kind::apply && each.b >= 0) each.b = moved[each.b];
    int value = add(each);
    if (each.kind == Kind::result && operands != DType::f32) {
      value = apply(Fn::to_bf16, value);
    } else if (each.kind == Kind::result || (each.kind == Kind::reduce && each.reduction == Reduction::sum_squares)) {
      value = apply(Fn::multiply, value, add({.scalar = 1 + 0x1p-21F}));
    }
    moved.push_back(value);
  }
  for (Program::Store& store : program.stores) store.value = moved[store.value];
  program.code = std::move(code);
}

Step with_noise(const Step& step) {
  Step noisy = step;
  for (const Program* program : programs(noisy)) add_noise(const_cast<Program&>(*program), cost(step).operands);
  return noisy;
}

// Padding and masks hold only zeros and infinities, which the fault leaves as they are.
bool has_values(const WrittenRows& rows, const Contents& contents) {
  const View& view = *rows.view;
  return std::ranges::any_of(rows.starts, [&](int64_t start) {
    return std::isnormal(load_element(view.dtype, contents(view.buffer), start));
  });
}

void expect_a_fair_check(const Graph& graph, const PlanOptions& options) {
  const Plan plan = compile(graph, options);
  Patterns patterns;
  std::set<std::string> seen;
  const auto check = [&](const Step& step) {
    const size_t size = programs(step).empty() ? 0 : programs(step).front()->code.size();
    if (!seen.insert(signature({plan, step, {}, Kernels::best}) + std::to_string(size)).second) return;
    std::vector<int64_t> sample = sample_rows(step);
    if (sample.size() > 16) sample.erase(sample.begin() + 8, sample.end() - 8);
    const auto results_of = [&](const Step& variant) {
      SyntheticData data(plan, {&step, 1}, 3, patterns);
      cpu::run_step(plan, variant, data.places(), sample);
      return [data, places = data.places()](int buffer) { return places[buffer]; };
    };
    const Contents expected = results_of(step);
    const std::vector<WrittenRows> rows = written_rows(step, expected, sample);
    const std::string name = step.name + ", " + describe(step);
    EXPECT_EQ(difference(step, rows, expected, results_of(with_noise(step))), std::nullopt) << name;
    if (size > 0 && has_values(rows.front(), expected)) {
      EXPECT_NE(difference(step, rows, expected, results_of(with_fault(step))), std::nullopt) << name;
    }
  };
  std::ranges::for_each(plan.setup, check);
  for (const EntryPoint& entry : plan.entries) std::ranges::for_each(entry.steps, check);
}

TEST(SyntheticData, SuitsPi05) {
  pi05::Config config{.chunk = 10, .steps = 1};
  config.vision.depth = 1;
  config.language.depth = config.expert.depth = 2;
  const Graph graph = test::pi05_graph(config, {.min_tokens = 48, .max_tokens = 48});
  for (const Precision precision : {Precision::fp8, Precision::int8})
    expect_a_fair_check(graph, {.precision = precision});
  expect_a_fair_check(graph, {.precision = simulated(Format::nvfp4), .block_arithmetic = true});
}

TEST(SyntheticData, SuitsExpertsAndCodedCaches) {
  decoder::Config config = decoder::find_preset("gemma4-26b", 6).value();
  config.layers = {config.layers[0], config.layers[5], config.layers[5]};
  config.vocabulary = 4096;
  nn::RandomWeights weights(1);
  expect_a_fair_check(decoder::decoder_graph(weights, config, {.kv_bits = 3.5, .longest_run = 64}).blueprint.write(),
                      {.precision = Precision::mxfp4});
}

TEST(SyntheticData, SuitsCosmos3) {
  nn::RandomWeights weights(1, 1);
  expect_a_fair_check(cosmos3::write_graph(weights, {.depth = 2}, {{}, cosmos3::domain_named("av"), {0}}),
                      {.precision = Precision::bf16});
}

TEST(SyntheticData, SuitsFlux) {
  nn::RandomWeights weights(1, 1);
  flux::Config config = flux::published(flux::Family::klein);
  config.transformer.double_blocks = config.transformer.single_blocks = 1;
  config.decoder.widths.resize(2);
  expect_a_fair_check(flux::Pipeline{weights, config}.graph(), {.precision = Precision::bf16});
}

}  // namespace
}  // namespace tachy::cuda
