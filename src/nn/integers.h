#pragma once

#include <fmt/format.h>

#include "graph/graph.h"

namespace tachy::nn {

// A table of whole numbers, named by its contents.
inline Value integers(Graph& graph, const Shape& shape, std::vector<int32_t> values) {
  const std::string name = fmt::format("integers {} {}", to_string(shape), fmt::join(values, " "));
  return graph.tensor(name, HostTensor::from(DType::i32, shape, std::move(values)));
}

}  // namespace tachy::nn
