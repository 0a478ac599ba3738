// The cases of tools/oracle/operation_cases.py: graphs of public operations, with PyTorch's results.
#pragma once

#include "graph/ops.h"
#include "io/json.h"
#include "io/tensors/safetensors.h"
#include "nn/operations.h"
#include "support/files.h"
#include "support/tensors.h"

namespace tachy::test {

inline io::Json operation_cases() { return io::Json::read(repository() / "tests/fixtures/operations/cases.json"); }

inline std::vector<std::string> operation_case_names() {
  std::vector<std::string> names;
  for (const auto& [name, steps] : operation_cases().members()) names.push_back(name);
  return names;
}

inline nn::Settings settings_of(const io::Json& json) {
  nn::Settings settings;
  for (const auto& [key, value] : json.members()) {
    if (value.is_string()) {
      settings[key] = value.string();
      continue;
    }
    std::vector<double> numbers;
    for (const io::Json& item : value.is_list() ? value.items() : std::vector{value}) numbers.push_back(item.number());
    settings[key] = numbers;
  }
  return settings;
}

struct OperationCase {
  explicit OperationCase(const std::string& name) {
    const io::Tensors tensors =
        io::read_safetensors(repository() / "tests/fixtures/operations/tensors.safetensors", io::OtherTypes::convert);
    graph.begin_entry(name);
    std::vector<Value> values;
    for (const io::Json& step : operation_cases()[name].items()) {
      const std::string kind = step["is"].string();
      const std::string key = fmt::format("{} {}", name, values.size());
      if (kind == "input") {
        inputs[key] = tensors.at(key);
        values.push_back(graph.input(key, DType::f32, inputs[key].shape));
        continue;
      }
      if (kind == "weight") {
        values.push_back(graph.tensor(key, tensors.at(key)));
        continue;
      }
      std::vector<Value> operands;
      for (const io::Json& index : step["of"].items()) operands.push_back(values.at(index.integer(0, INT32_MAX)));
      values.push_back(kind == "output" ? cast(operands[0], DType::f32)
                                        : nn::operate(graph, kind, operands, settings_of(step["settings"])));
      if (kind != "output") continue;
      EXPECT_EQ(values.back().shape(), tensors.at(key).shape) << key;
      graph.output(key, values.back());
      expected[key] = numbers_of(tensors.at(key));
    }
    for (const Value value : values) shapes.push_back(value.shape());
  }

  void expect_within(double limit, const Outputs& found) const {
    for (const auto& [key, truth] : expected) EXPECT_LE(error(found.at(key), truth), limit) << key;
  }

  Graph graph;
  Inputs inputs;
  Outputs expected;
  std::vector<Shape> shapes;  // Of each step.
};

}  // namespace tachy::test
