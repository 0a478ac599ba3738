#include "nn/transformer/experts.h"

namespace tachy::nn {
namespace {

Value column(Value x, int64_t index) { return slice(x, -1, index, index + 1); }

// The row of `table` that each token's index names.
Value rows_of(Value table, Value indices) {
  return choose(table, indices.node().length ? indices : reshape(indices, {1, indices.dim(1)}));
}

}  // namespace

Value mix_experts(Value x, const Routing& routing, const Experts& experts) {
  const Groups& groups = routing.groups;
  const auto selected = [&](Value stack) {
    return select(reshape(stack, {row_count(stack.shape()), stack.dim(-1)}), groups);
  };
  const Value rows = gather(x, groups.sources);
  const Value both = selected(experts.gate_and_up);
  const int64_t hidden = both.dim(0) / 2;
  const Value gate = apply(experts.activation, {matmul(rows, slice(both, 0, 0, hidden))});
  const Value results = matmul(gate * matmul(rows, slice(both, 0, hidden, 2 * hidden)), selected(experts.down));

  const Value scales = reshape(experts.scales, {groups.count, 1});
  const Value largest = pick(routing.logits, column(routing.choices, 0));
  Value sum;
  Value total;
  for (int64_t i = 0; i < routing.choices.dim(-1); ++i) {
    const Value choice = column(routing.choices, i);
    const Value weight = exp(pick(routing.logits, choice) - largest);
    const Value term = rows_of(results, column(groups.slots, i)) * (weight * rows_of(scales, choice));
    sum = i == 0 ? term : sum + term;
    total = i == 0 ? weight : total + weight;
  }
  return sum * (1 / total);
}

}  // namespace tachy::nn
