// Lookups, padding and sums along any axis. A negative one counts from the end.
#pragma once

#include <functional>

#include "graph/ops.h"

namespace tachy::nn {

// float32 holds every whole number up to this one.
inline constexpr int64_t kWholeFloats = int64_t{1} << 24;

// 0, 1 and so on, as [count].
Value range(Graph& graph, int64_t count);

// As NumPy's `moveaxis`, but both axes count from the start.
Value move_axis(Value x, int64_t from, int64_t to);

// Hands x to `change` as a table with a row for each step along the axis, and takes back any number of such rows.
Value along(Value x, int64_t axis, const std::function<Value(Value)>& change);

// As NumPy's `take`. The indices are whole numbers of any type. A negative one gives zeros, and one past the end the
// last element.
Value take(Value x, int64_t axis, Value indices);

enum class Edge : uint8_t { reflect, replicate };
// As `pad`, but with x's own elements, as torch's modes of these names choose them.
Value extend(Value x, int64_t axis, int64_t before, int64_t after, Edge edge);

// The axis stays, with one element.
Value sum(Value x, int64_t axis);

}  // namespace tachy::nn
