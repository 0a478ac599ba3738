#include "nn/transformer/attention.h"

#include <cmath>

#include "graph/building.h"
#include "nn/axes.h"

namespace tachy::nn {
namespace {

constexpr float kOtherRegion = -100;

Value roll(Value x, int64_t axis, int64_t first) {
  return first == 0 ? x : concat({slice(x, axis, first, x.dim(axis)), slice(x, axis, 0, first)}, axis);
}

// [batch, height, width, channels] to [batch * windows, window², channels].
Value to_windows(Value x, int64_t window) {
  const Value grid = reshape(x, {x.dim(0) * x.dim(1) / window, window, x.dim(2) / window, window, x.dim(3)});
  return reshape(permute(grid, {0, 2, 1, 3, 4}), {grid.dim(0) * grid.dim(2), window * window, x.dim(3)});
}

Value from_windows(Value x, int64_t window, const Shape& shape) {
  const Value grid = reshape(x, {shape[0] * shape[1] / window, shape[2] / window, window, window, shape[3]});
  return reshape(permute(grid, {0, 2, 1, 3, 4}), shape);
}

Value row_numbers(Graph& graph, int64_t count) { return reshape(range(graph, count), {1, count, 1, 1}); }
Value column_numbers(Graph& graph, int64_t count) { return reshape(range(graph, count), {1, 1, count, 1}); }

// Every pixel's number less every other's, within each window.
Value differences(Value numbers, int64_t window) {
  const Value column = to_windows(numbers, window);
  return column - permute(column, {0, 2, 1});
}

}  // namespace

Value band(Graph& graph, int64_t queries, int64_t keys, int64_t before, int64_t after) {
  const Value ahead =
      range(graph, keys) - reshape(range(graph, queries), {1, 1, queries, 1}) - static_cast<float>(keys - queries);
  const auto at_most = [&](Value distance, int64_t most) {
    return less(distance - static_cast<float>(most), graph.scalar(1));
  };
  return log(at_most(ahead, after) * at_most(ahead * -1, before));
}

Value window_bias(Value table, int64_t window) {
  Graph& graph = table.graph();
  const Value numbers = row_numbers(graph, window) * static_cast<float>(2 * window - 1) + column_numbers(graph, window);
  const Value rows = differences(numbers, window) + static_cast<float>(table.dim(0) - 1) / 2;
  return permute(take(table, 0, rows), {0, 3, 1, 2});
}

Value window_attention(Value queries, const KeyValues& images, Value table, int64_t window, int64_t shift) {
  const Shape& shape = queries.shape();
  const int64_t offsets = 2 * window - 1;
  expect(shape.size() == 4 && shape[1] % window == 0 && shape[2] % window == 0 && images.keys.shape() == shape &&
             images.values.shape() == shape && table.rank() == 2 && table.dim(0) == offsets * offsets &&
             shape[3] % table.dim(1) == 0 && shift < window,
         "window attention", "needs images of whole windows and heads, a table of their offsets, and a smaller shift",
         {queries, images.keys, images.values, table});
  Graph& graph = queries.graph();
  Value bias = window_bias(table, window);

  if (shift > 0) {
    // The last windows hold pixels that came round from the other side, and those are not their neighbours.
    const auto stayed = [&](Value at, int64_t size) {
      return less(at, graph.scalar(static_cast<float>(size - shift)));
    };
    const Value batch = reshape(range(graph, shape[0]), {shape[0], 1, 1, 1});
    const Value regions =
        batch + stayed(row_numbers(graph, shape[1]), shape[1]) * 2 + stayed(column_numbers(graph, shape[2]), shape[2]);
    const Value apart = differences(regions, window);
    const Value mask = less(graph.scalar(0), apart * apart) * kOtherRegion;
    bias = bias + reshape(mask, {mask.dim(0), 1, mask.dim(1), mask.dim(2)});
  }
  const auto windows = [&](Value x) { return to_windows(roll(roll(x, 1, shift), 2, shift), window); };
  const int64_t head_dim = shape[3] / table.dim(1);
  const Value mixed = attention(windows(queries), {windows(images.keys), windows(images.values)}, head_dim,
                                {.scale = 1 / std::sqrt(static_cast<float>(head_dim)), .bias = bias});
  return roll(roll(from_windows(mixed, window, shape), 1, (shape[1] - shift) % shape[1]), 2,
              (shape[2] - shift) % shape[2]);
}

}  // namespace tachy::nn
