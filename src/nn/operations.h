// The operations of the public graph builder, by their released names. docs/reference/operations.md lists them.
#pragma once

#include "nn/operation_call.h"

namespace tachy::nn {

std::vector<std::string_view> operation_names();

// Throws if there is no such operation, or if the arguments do not suit it.
Value operate(Graph& graph, std::string_view name, const std::vector<Value>& operands, const Settings& settings);

}  // namespace tachy::nn
