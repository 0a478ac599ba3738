// An entry point for each of cli/producers.h, in their order, and inputs that serve them all.
#pragma once

#include "support/tensors.h"
#include "tools/quant/producers.h"

namespace tachy::test {

struct Producers {
  Producers(Format format, const Shape& shape) {
    HostWeights weights;
    const auto operand = [&](const std::string& name, DType dtype) {
      if (!inputs.contains(name)) inputs.emplace(name, uniform(inputs.size(), shape, dtype, 3));
      return graph.input(name, dtype, shape);
    };
    for (size_t i = 0; i < tools::kProducerNames.size(); ++i) {
      graph.begin_entry(std::string(tools::kProducerNames.at(i)));
      for (const Value result : tools::produce_and_quantize(tools::Producer(i), format, operand, {graph, weights})) {
        graph.output(std::to_string(result.id()), result);
      }
    }
  }

  Graph graph;
  Inputs inputs;
};

}  // namespace tachy::test
