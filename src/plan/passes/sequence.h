// Values [batch, rows, columns] whose rows are all true, and slices of them.
#pragma once

#include <cstdlib>
#include <optional>

#include "graph/graph.h"

namespace tachy {

inline bool is_sequence(const Node& node) { return node.shape.size() == 3 && !node.length; }

// If the node is a slice of a sequence, its first row there.
inline std::optional<int64_t> first_row(const Graph& graph, const Node& node) {
  if (node.op != Op::view || !is_sequence(node)) return std::nullopt;
  const Node& base = graph[node.inputs[0]];
  const bool is_slice =
      is_sequence(base) && base.shape[0] == node.shape[0] && node.strides == dense_strides(base.shape);
  if (!is_slice) return std::nullopt;
  // Where an axis has one element, a transposed view has a slice's strides too.
  const auto [row, column] = std::div(node.offset, base.shape[2]);
  const bool is_inside = row + node.shape[1] <= base.shape[1] && column + node.shape[2] <= base.shape[2];
  return is_inside ? std::optional(row) : std::nullopt;
}

}  // namespace tachy
