#include "nn/axes.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "graph/building.h"

namespace tachy::nn {
namespace {

int64_t checked(std::string_view op, Value x, int64_t axis) {
  expect(-x.rank() <= axis && axis < x.rank(), op, "the axis must exist", {x});
  return axis < 0 ? axis + x.rank() : axis;
}

}  // namespace

Value move_axis(Value x, int64_t from, int64_t to) {
  if (from == to) return x;
  std::vector<int64_t> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(x, axes);
}

Value range(Graph& graph, int64_t count) {
  std::vector<float> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  return graph.tensor(fmt::format("range {}", count), HostTensor::from(DType::f32, {count}, std::move(numbers)));
}

Value along(Value x, int64_t axis, const std::function<Value(Value)>& change) {
  axis = checked("along", x, axis);
  const Value moved = move_axis(x, axis, 0);
  Shape shape = moved.shape();
  const Value rows = change(reshape(moved, {shape[0], element_count(shape) / shape[0]}));
  shape[0] = rows.dim(0);
  return move_axis(reshape(rows, shape), 0, axis);
}

// Lookups clamp their indices, so a row of zeros in front serves every negative one.
Value take(Value x, int64_t axis, Value indices) {
  axis = checked("take", x, axis);
  expect(x.dim(axis) < kWholeFloats, "take", "the axis must have fewer than 2^24 elements", {x});
  const Value rows = cast(reshape(indices, {element_count(indices.shape())}) + 1, DType::i32);
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshape(along(x, axis, [&](Value table) { return gather(pad(table, 0, 1, 0), rows); }), shape);
}

Value extend(Value x, int64_t axis, int64_t before, int64_t after, Edge edge) {
  const int64_t last = x.dim(checked("pad", x, axis)) - 1;
  expect(std::min(before, after) >= 0 && (edge == Edge::replicate || std::max(before, after) <= last), "pad",
         "needs two counts, which for a reflection are below the axis's size", {x});
  // `count` elements: those from `mirrored` on, backwards, or else the one at `end` again and again.
  const auto border = [&](int64_t count, int64_t mirrored, int64_t end) {
    const Value source =
        edge == Edge::reflect ? slice(x, axis, mirrored, mirrored + count) : slice(x, axis, end, end + 1);
    const Value backwards = cast(range(x.graph(), count) * -1 + static_cast<float>(count - 1), DType::i32);
    return along(source, axis, [&](Value table) { return gather(table, backwards); });
  };
  std::vector<Value> parts{cast(x, DType::f32)};
  if (before > 0) parts.insert(parts.begin(), border(before, 1, 0));
  if (after > 0) parts.push_back(border(after, last - after, last));
  return parts.size() == 1 ? x : concat(parts, axis);
}

// In rounds, as a GPU holds what it reduces in registers.
Value sum(Value x, int64_t axis) {
  constexpr int64_t kSpan = 1024;
  axis = checked("sum", x, axis);
  x = move_axis(x, axis, x.rank() - 1);
  while (x.dim(-1) > 1) x = reduce(Reduction::sum, x, kSpan);
  return move_axis(x, x.rank() - 1, axis);
}

}  // namespace tachy::nn
