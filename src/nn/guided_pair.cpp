#include "nn/guided_pair.h"

#include "graph/building.h"
#include "graph/routines.h"
#include "nn/axes.h"
#include "nn/layers.h"

namespace tachy::nn {
namespace {

// Of all x's elements, as [1, 1]. `top_k` takes short rows, so the best of each row go on to another round.
Value kth_largest(Value x, int64_t k) {
  constexpr int64_t kLongestRow = 512;
  const int64_t size = element_count(x.shape());
  int64_t rows = ceil_div(size, kLongestRow);
  while (size % rows != 0) ++rows;
  const int64_t width = size / rows;
  expect(rows == 1 || width > k, "draw", "needs columns that divide into rows of more than top_k", {x});
  x = reshape(x, {rows, width});
  const Value best = top_k(x, k);
  if (rows == 1) return pick(x, slice(best, 1, k - 1, k));
  const Value starts = reshape(range(x.graph(), rows) * static_cast<float>(width), {rows, 1});
  return kth_largest(gather(reshape(x, {size, 1}), cast(best + starts, DType::i32)), k);
}

}  // namespace

Value for_pair(Value x) { return x * reshape(constant(x.graph(), {1, 1}), {2, 1, 1}); }

Value guide(Value pair, Value scale) {
  const Value without = slice(pair, 0, 1, 2);
  return without + (slice(pair, 0, 0, 1) - without) * scale;
}

Value draw(Value pair, const GuidedDraw& how, Value seed, Value given) {
  constexpr float kCertain = -1000 * kRuledOut;
  Graph& graph = pair.graph();
  const Value first = slice(pair, 0, 0, 1);
  const std::optional lowest = how.ranks_unguided ? std::optional(kth_largest(first, how.top_k)) : std::nullopt;
  Value logits = guide(pair, graph.scalar(how.scale));
  if (lowest) logits = logits + less(first, *lowest) * kRuledOut;
  const Value distance = reshape(range(graph, pair.dim(-1)), logits.shape()) - given;
  logits = logits + less(distance * distance, graph.scalar(1)) * kCertain;
  return sample(logits, constant(graph, {1, static_cast<float>(how.top_k), 1}), seed);
}

}  // namespace tachy::nn
