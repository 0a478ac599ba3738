// The operations of the public graph builder, by name. docs/reference/operations.md lists these released names.
#pragma once

#include <variant>

#include "graph/graph.h"

namespace tachy::nn {

inline constexpr int64_t kLargestSize = (int64_t{1} << 24) - 1;  // Of any size or count, so that float32 holds it.
inline constexpr size_t kMostAxes = 8;
// The integer input that a `write` without a position adds to its entry point. It is always 0.
inline constexpr auto kFirstRow = "(first row)";

using Settings = std::map<std::string, std::variant<std::vector<double>, std::string>>;

// Throws if there is no such operation, or if the arguments do not suit it.
Value operate(Graph& graph, std::string_view name, const std::vector<Value>& operands, const Settings& settings);

}  // namespace tachy::nn
