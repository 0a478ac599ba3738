#include <random>

#include "backends/cpu/cpu.h"
#include "support/operation_cases.h"
#include "support/run.h"

namespace tachy::test {
namespace {

using Operations = testing::TestWithParam<std::string>;

TEST_P(Operations, AgreeWithPyTorch) {
  const OperationCase each(GetParam());
  each.expect_within(1e-5, Runner(each.graph, cpu::load).run(each.inputs));
}

TEST_P(Operations, StayCloseInNarrowerPrecisions) {
  const OperationCase each(GetParam());
  for (const auto& [precision, limit] : {std::pair{Precision::bf16, 0.01}, {Precision::fp8, 0.1}}) {
    each.expect_within(limit, Runner(each.graph, cpu::load, {.precision = precision}).run(each.inputs));
  }
}

INSTANTIATE_TEST_SUITE_P(, Operations, testing::ValuesIn(operation_case_names()),
                         [](const auto& info) { return info.param; });

TEST(AnOperation, NamesWhatIsWrongWithItsArguments) {
  Graph graph;
  graph.begin_entry("test");
  const Value x = graph.input("x", DType::f32, {2, 6});
  const auto call = [&](const char* name, size_t operands, const nn::Settings& settings = {}) {
    return [=, &graph] { nn::operate(graph, name, std::vector(operands, x), settings); };
  };
  using List = std::vector<double>;
  EXPECT_THAT(call("conv", 1), FailsWith("no operation 'conv'"));
  EXPECT_THAT(call("add", 1), FailsWith("add: 1 operands are too few"));
  EXPECT_THAT(call("add", 3), FailsWith("add: found 3 operands; expected 2"));
  EXPECT_THAT(call("layer_norm", 1), FailsWith("'epsilon' is missing"));
  EXPECT_THAT(call("layer_norm", 1, {{"epsilon", List{NAN}}}), FailsWith("expected a finite float"));
  EXPECT_THAT(call("sum", 1, {{"dim", List{0}}}), FailsWith("no setting 'dim'; expected axis"));
  EXPECT_THAT(call("sum", 1, {{"axis", List{2}}}), FailsWith("one of the operand's 2 axes"));
  EXPECT_THAT(call("sum", 1, {{"axis", List{0.5}}}), FailsWith("expected an integer"));
  EXPECT_THAT(call("sum", 1, {{"axis", List{0, 1}}}), FailsWith("must be one number"));
  EXPECT_THAT(call("pad", 1, {{"mode", "circular"}}), FailsWith("one of zeros, reflect, replicate"));
  EXPECT_THAT(call("band", 0, {{"queries", List{1 << 21}}, {"keys", List{1 << 21}}}), FailsWith("2^40 elements"));
}

// One of a case's steps gets other operands or settings. What is not refused then must run.
TEST(AnOperation, RunsOrIsRefusedWhateverItsArguments) {
  std::mt19937 random(1);
  int accepted = 0;
  for (const auto& [name, steps] : operation_cases().members()) {
    const OperationCase original(name);
    for (const io::Json& step : steps.items()) {
      for (int round = 0; round < (step.find("settings") ? 20 : 0); ++round) {
        Graph graph;
        graph.begin_entry("test");
        Inputs inputs;
        std::vector<Value> operands;
        for (const io::Json& index : step["of"].items()) {
          Shape shape = original.shapes.at(index.integer(0, INT32_MAX));
          if (random() % 4 == 0) shape[random() % shape.size()] = 1 + static_cast<int64_t>(random() % 4);
          if (random() % 8 == 0) shape.insert(shape.begin(), 1 + static_cast<int64_t>(random() % 2));
          if (random() % 8 == 0 && shape.size() > 1) shape.erase(shape.begin());
          const std::string key = std::to_string(operands.size());
          const bool is_weight = random() % 3 == 0;
          inputs[key] = uniform(random(), shape, is_weight ? DType::bf16 : DType::f32, 9);
          operands.push_back(is_weight ? graph.tensor(key, inputs[key]) : graph.input(key, DType::f32, shape));
        }
        nn::Settings settings = settings_of(step["settings"]);
        for (auto& [key, value] : settings) {
          auto* numbers = std::get_if<std::vector<double>>(&value);
          if (numbers != nullptr && random() % 4 == 0) numbers->back() = static_cast<double>(random() % 9) - 1;
        }
        try {
          graph.output("y", cast(nn::operate(graph, step["is"].string(), operands, settings), DType::f32));
        } catch (const Error&) {
          continue;
        }
        ++accepted;
        const Precision precision = std::array{Precision::fp32, Precision::bf16, Precision::fp8}.at(round % 3);
        EXPECT_NO_THROW(Runner(graph, cpu::load, {.precision = precision}).run(inputs)) << step.text();
      }
    }
  }
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace tachy::test
