#include "nn/transformer/local_attention.h"

#include <cmath>

#include "graph/building.h"
#include "nn/axes.h"
#include "nn/transformer/attention.h"

namespace tachy::nn {
namespace {

// The queries that share their keys: a whole tile of any kernel.
constexpr int64_t kQueryBlock = 64;

// The rows that each block can see, as [batch * blocks, kQueryBlock + 2 * reach, columns], with zeros past the ends.
Value surroundings(Value x, int64_t blocks, int64_t reach) {
  const Value padded = pad(x, 1, reach, blocks * kQueryBlock - x.dim(1) + reach);
  const int64_t columns = x.dim(2);
  const Shape shape{x.dim(0), blocks, kQueryBlock + 2 * reach, columns};
  Node overlapping{.op = Op::view, .dtype = x.dtype(), .shape = shape, .inputs = {padded.id()}};
  overlapping.strides = {padded.dim(1) * columns, kQueryBlock * columns, columns, 1};
  return reshape(x.graph().add(std::move(overlapping)), {shape[0] * blocks, shape[2], columns});
}

// Hides the keys that are too far away, or past an end. A query past the end sees its own row, as it must see one.
Value block_mask(Graph& graph, int64_t batch, int64_t rows, int64_t blocks, int64_t reach) {
  const int64_t keys = kQueryBlock + 2 * reach;
  const Value first = reshape(range(graph, blocks), {blocks, 1, 1}) * static_cast<float>(kQueryBlock) +
                      reshape(range(graph, batch), {batch, 1, 1, 1}) * 0;
  const Value query = first + reshape(range(graph, kQueryBlock), {kQueryBlock, 1});
  const Value key = first + range(graph, keys) - static_cast<float>(reach);
  const Value distance = apply(Fn::maximum, {key - query, query - key});
  const auto below = [&](Value x, int64_t limit) { return less(x, graph.scalar(static_cast<float>(limit))); };
  const Value is_seen = below(distance, reach + 1) * below(key * -1, 1) * below(key, rows);
  return reshape(log(apply(Fn::maximum, {is_seen, below(distance, 1)})), {batch * blocks, 1, kQueryBlock, keys});
}

}  // namespace

Value local_attention(Value queries, const KeyValues& own, int64_t head_dim, int64_t reach) {
  expect(queries.rank() == 3 && own.keys.rank() == 3 && own.keys.dim(1) == queries.dim(1) && reach > 0 &&
             queries.dim(1) < kWholeFloats / 2,
         "local attention", "needs a key for each query, fewer than 2^23 of them, and a reach", {queries, own.keys});
  Graph& graph = queries.graph();
  const int64_t batch = queries.dim(0);
  const int64_t rows = queries.dim(1);
  const int64_t width = queries.dim(2);
  const auto scale = static_cast<float>(1 / std::sqrt(head_dim));
  if (rows <= kQueryBlock + 2 * reach) {
    return attention(queries, own, head_dim, {.scale = scale, .bias = band(graph, rows, rows, reach, reach)});
  }
  const int64_t blocks = ceil_div(rows, kQueryBlock);
  const Value mixed =
      attention(reshape(pad(queries, 1, 0, blocks * kQueryBlock - rows), {batch * blocks, kQueryBlock, width}),
                {surroundings(own.keys, blocks, reach), surroundings(own.values, blocks, reach)}, head_dim,
                {.scale = scale, .bias = block_mask(graph, batch, rows, blocks, reach)});
  return slice(reshape(mixed, {batch, blocks * kQueryBlock, width}), 1, 0, rows);
}

}  // namespace tachy::nn
