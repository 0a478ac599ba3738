#include "plan/epilogue.h"

#include <algorithm>

namespace tachy {
namespace {

// Fusion attaches a pointwise op to the latest of its operands.
std::optional<Value> host_of(Value x) {
  if (x.op() != Op::apply) return std::nullopt;
  NodeId latest = -1;
  for (const NodeId input : x.node().inputs) {
    const Op op = x.graph()[input].op;
    if (!x.graph().is_constant(input) && op != Op::tile && op != Op::choose) latest = std::max(latest, input);
  }
  if (latest < 0 || x.graph()[latest].shape != x.shape()) return std::nullopt;
  return Value(x.graph(), latest);
}

Value anchor_of(Value x) {
  while (const std::optional<Value> host = host_of(x)) x = *host;
  return x;
}

}  // namespace

std::optional<int64_t> epilogue_span_of(Value x) {
  const Value anchor = anchor_of(x);
  if (anchor.op() == Op::attention) return anchor.dim(-1) / anchor.node().attention.heads;
  if (anchor.op() != Op::matmul) return std::nullopt;
  bool paired = false;
  for (; x.id() != anchor.id(); x = *host_of(x)) {
    for (const NodeId input : x.node().inputs) {
      const Value other = anchor_of({x.graph(), input});
      paired |=
          other.id() != anchor.id() && other.op() == Op::matmul && other.node().inputs[0] == anchor.node().inputs[0];
    }
  }
  return epilogue_span(row_count(anchor.shape()), paired);
}

}  // namespace tachy
