#include "nn/transformer/local_attention.h"

#include <cmath>

#include "graph/building.h"
#include "nn/axes.h"
#include "nn/transformer/attention.h"

namespace tachy::nn {
namespace {

float usual_scale(int64_t head_dim) { return static_cast<float>(1 / std::sqrt(head_dim)); }

Value reach_input(Graph& graph) {
  const auto& inputs = graph.entries().back().inputs;
  return inputs.contains(kReachInput) ? Value(graph, inputs.at(kReachInput))
                                      : graph.input(kReachInput, DType::i32, {1});
}

}  // namespace

Value banded_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach) {
  const Value bias = band(queries.graph(), queries.dim(1), own.keys.dim(1), reach, reach);
  return attention(queries, own, head_dim, {.scale = usual_scale(head_dim), .bias = bias});
}

// A two-sided window is the causal window of a query that stands `reach` rows later, and that needs no bias. The last
// `reach` queries would then look past the end, so their results come from a small attention of their own.
Value local_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach) {
  expect(queries.rank() == 3 && queries.dim(0) == 1 && own.keys.rank() == 3 && own.keys.dim(1) == queries.dim(1) &&
             queries.dim(1) <= kWholeFloats && !queries.node().length && reach > 0,
         "local attention", "needs one sequence of at most 2^24 rows, a key for each query, and a reach",
         {queries, own.keys});
  Graph& graph = queries.graph();
  const Value position = reach_input(graph);
  const int64_t rows = queries.dim(1);
  if (rows <= 2 * reach) return banded_attention(queries, own, head_dim, reach);

  const auto last = [&](Value x, int64_t count) { return slice(x, 1, rows - count, rows); };
  const Value ending =
      banded_attention(last(queries, reach), {last(own.keys, 2 * reach), last(own.values, 2 * reach)}, head_dim, reach);
  const Value most = causal_attention(queries, {own}, position, 2 * reach + 1, head_dim, usual_scale(head_dim));

  // This choice happens in the large attention's epilogue, whereas slices and a concat would copy its rows.
  const Value place = reshape(range(graph, rows), {1, rows}) - static_cast<float>(rows - reach);
  const Value is_early = reshape(less(place, graph.scalar(0)), {1, rows, 1});
  const Value late = choose(ending, cast(maximum(place, 0), DType::i32));
  return (most - late) * is_early + late;
}

}  // namespace tachy::nn
