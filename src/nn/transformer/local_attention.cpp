#include "nn/transformer/local_attention.h"

#include <cmath>

#include "graph/building.h"
#include "nn/activations.h"
#include "nn/axes.h"

namespace tachy::nn {

// Each block of queries becomes a sequence of its own, with the keys that any of them can see.
Value local_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach) {
  expect(queries.rank() == 3 && queries.dim(0) == 1 && own.keys.rank() == 3 && own.keys.dim(1) == queries.dim(1) &&
             queries.dim(1) < kWholeFloats / 2 && !queries.node().length && reach > 0,
         "local attention", "needs one sequence of fewer than 2^23 rows, a key for each query, and a reach",
         {queries, own.keys});
  constexpr int64_t kTile = 64;  // Of queries, in any kernel.
  Graph& graph = queries.graph();
  const int64_t rows = queries.dim(1);
  const int64_t block = round_up(reach, kTile);
  const int64_t blocks = ceil_div(rows, block);
  const int64_t seen = block + 2 * reach;
  const auto scale = static_cast<float>(1 / std::sqrt(head_dim));

  // Past an end of the sequence, the row at that end stands in. As a key it is hidden.
  const auto inside = [&](Value row) { return clamp(row, 0, static_cast<float>(rows - 1)); };
  const Value first = reshape(range(graph, blocks), {blocks, 1, 1}) * static_cast<float>(block);
  const Value query = inside(first + reshape(range(graph, block), {block, 1}));
  const Value key = first + range(graph, seen) - static_cast<float>(reach);
  const auto within = [&](Value a, Value b, int64_t distance) {
    return less(apply(Fn::maximum, {a - b, b - a}), graph.scalar(static_cast<float>(distance + 1)));
  };
  const Value mask = log(within(key, query, reach) * within(key, inside(key), 0));
  const auto in_blocks = [&](Value x, Value row, int64_t count) {
    return gather(x, reshape(cast(row, DType::i32), {blocks, count}));
  };
  const Value mixed = attention(in_blocks(queries, query, block),
                                {in_blocks(own.keys, inside(key), seen), in_blocks(own.values, inside(key), seen)},
                                head_dim, {.scale = scale, .bias = reshape(mask, {blocks, 1, block, seen})});
  return slice(reshape(mixed, {1, blocks * block, queries.dim(2)}), 1, 0, rows);
}

}  // namespace tachy::nn
