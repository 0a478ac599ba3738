#include "graph/ops.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "graph/building.h"
#include "graph/routines.h"

namespace tachy {
namespace {

// Where a value's elements lie within a dense one.
struct Layout {
  Value base;
  int64_t offset = 0;
  Shape strides;
};

Layout layout_of(Value x) {
  if (x.op() != Op::view) return {x, 0, dense_strides(x.shape())};
  return {x.input(0), x.node().offset, x.node().strides};
}

Value view(const Layout& layout, const Shape& shape, std::optional<RowCount> length) {
  const auto& [base, offset, strides] = layout;
  const bool whole_rows = shape.back() == base.dim(-1) && strides.back() == 1;
  if (base.dtype() == DType::e2m1 && !whole_rows) throw Error("a view of e2m1, which is packed, keeps rows whole");
  Node node{.op = Op::view, .dtype = base.dtype(), .shape = shape, .inputs = {base.id()}, .length = length};
  node.offset = offset;
  node.strides = strides;
  return base.graph().add(std::move(node));
}

Value convert(Value x, DType dtype) {
  Node node{.op = Op::apply, .dtype = dtype, .shape = x.shape(), .inputs = {x.id()}, .length = x.node().length};
  switch (dtype) {
    case DType::f32: node.fn = Fn::to_f32; break;
    case DType::bf16: node.fn = Fn::to_bf16; break;
    case DType::e4m3: node.fn = Fn::to_e4m3; break;
    case DType::i32: node.fn = Fn::to_i32; break;
    case DType::i8: node.fn = Fn::to_i8; break;
    case DType::e2m1: node.fn = Fn::to_e2m1; break;
    case DType::e8m0: node.fn = Fn::to_e8m0; break;
    case DType::u8: throw Error("cast: only inputs are u8");
  }
  return x.graph().add(std::move(node));
}

std::optional<RowCount> common_length(std::string_view op, const std::vector<Value>& operands) {
  std::optional<RowCount> length;
  for (const Value& x : operands) {
    if (!x.node().length) continue;
    expect(!length || length == x.node().length, op, "the operands must have the same length", operands);
    length = x.node().length;
  }
  return length;
}

void expect_counts(std::string_view op, Value sequences, Value counts) {
  expect(sequences.rank() == 3 && counts.op() == Op::input && counts.dtype() == DType::i32 &&
             counts.shape() == Shape{sequences.dim(0)},
         op, "needs [batch, rows, columns] and an i32 input [batch]", {sequences, counts});
}

Value look_up(Op op, Value table, Value indices) {
  if (table.rank() == 3 && table.dim(0) == 1) {
    Layout rows = layout_of(table);
    rows.strides.erase(rows.strides.begin());
    table = view(rows, {table.dim(1), table.dim(2)}, {});
  }
  const std::optional<RowCount>& length = indices.node().length;
  expect(table.rank() == 2 && indices.dtype() == DType::i32 && (!length || indices.dim(-1) == 1),
         op == Op::gather ? "gather" : "choose",
         "needs a table [n, columns] and i32 indices, one a row if they have a length", {table, indices});
  Shape shape = indices.shape();
  if (length) shape.pop_back();
  shape.push_back(table.dim(1));
  return table.graph().add({.op = op, .shape = shape, .inputs = {table.id(), indices.id()}, .length = length});
}

// Still without its queries and its scale.
Node attention_over(const std::vector<KeyValues>& segments, Value queries, int64_t head_dim) {
  const int64_t kv_width = segments[0].keys.dim(-1);
  Node node{.op = Op::attention};
  for (const auto& [keys, values] : segments) {
    expect(queries.rank() == 3 && keys.rank() == 3 && keys.shape() == values.shape() && keys.dim(0) == queries.dim(0) &&
               keys.dim(2) == kv_width && head_dim > 0 && kv_width % head_dim == 0 && queries.dim(2) % kv_width == 0,
           "attention", "needs [batch, rows, whole heads], with a whole number of query heads for each key head",
           {queries, keys, values});
    expect(keys.node().length == values.node().length, "attention", "keys and values must have the same length",
           {keys, values});
    node.inputs.insert(node.inputs.end(), {with_even_rows(keys).id(), with_even_rows(values).id()});
  }
  node.attention = {.heads = queries.dim(2) / head_dim, .kv_heads = kv_width / head_dim, .segments = segments.size()};
  return node;
}

}  // namespace

Value with_even_rows(Value x) {
  const Shape strides = layout_of(x).strides;
  bool even = strides.back() == 1;
  if (even && x.rank() == 3 && x.dim(0) == 1 && x.dim(1) > 1) return x;  // One sequence, which no other need follow.
  for (int64_t axis = 0; axis + 2 < x.rank(); ++axis) even &= strides[axis] == strides[axis + 1] * x.dim(axis + 1);
  return even ? x : convert(x, x.dtype());
}

void expect(bool holds, std::string_view op, std::string_view rule, const std::vector<Value>& operands) {
  if (holds) return;
  std::string found;
  for (const Value& x : operands) {
    found += fmt::format("{}{} {}", found.empty() ? "" : ", ", to_string(x.dtype()), to_string(x.shape()));
  }
  throw Error("{}: {}; found {}", op, rule, found);
}

Value by_row(Node node, Value x, int64_t columns) {
  node.shape = x.shape();
  node.shape.back() = columns;
  node.inputs.insert(node.inputs.begin(), x.id());
  node.length = x.node().length;
  return x.graph().add(std::move(node));
}

Value apply(Fn fn, const std::vector<Value>& operands) {
  Node node{.op = Op::apply, .length = common_length("pointwise op", operands), .fn = fn};
  for (const Value& x : operands) {
    node.inputs.push_back(x.id());
    if (x.rank() > std::ssize(node.shape)) node.shape.insert(node.shape.begin(), x.rank() - node.shape.size(), 1);
    for (int64_t axis = -x.rank(); axis < 0; ++axis) {
      int64_t& size = node.shape.end()[axis];
      expect(size == 1 || x.dim(axis) == 1 || size == x.dim(axis), "pointwise op", "shapes must broadcast", operands);
      size = std::max(size, x.dim(axis));
    }
  }
  for (const Value& x : operands) {
    expect(!x.node().length || (node.shape.size() == 3 && x.dim(0) == node.shape[0] && x.dim(1) == node.shape[1]),
           "pointwise op", "rows that have a length cannot be broadcast", operands);
  }
  return operands.at(0).graph().add(std::move(node));
}

Value turn_pairs(Value x, Value turns) {
  expect(x.dim(-1) % 2 == 0 && turns.dim(-1) == x.dim(-1), "turn_pairs", "needs the same even number of columns",
         {x, turns});
  return apply(Fn::turn_pairs, {x, turns});
}

Value cast(Value x, DType dtype) {
  expect(dtype != DType::e2m1 || x.dim(-1) % 2 == 0, "cast", "e2m1 needs an even number of columns", {x});
  return x.dtype() == dtype ? x : convert(x, dtype);
}

Value random(Value seed, const Shape& shape) {
  expect(seed.dtype() == DType::i32 && seed.shape() == Shape{1}, "random", "the seed must be i32 [1]", {seed});
  return seed.graph().add({.op = Op::apply, .shape = shape, .inputs = {seed.id()}, .fn = Fn::random});
}

Value reduce(Reduction reduction, Value x, int64_t span) {
  expect(span == 0 || span > 1, "reduce", "a span covers at least two columns", {x});
  span = span == 0 ? x.dim(-1) : std::min(span, x.dim(-1));
  return by_row({.op = Op::reduce, .span = span, .reduction = reduction}, x, ceil_div(x.dim(-1), span));
}

Value repeat(Value x, int64_t span, int64_t columns) {
  expect(span > 0 && ceil_div(columns, span) == x.dim(-1), "repeat", "needs one column for each span", {x});
  return columns == x.dim(-1) ? x : by_row({.op = Op::repeat, .span = std::min(span, columns)}, x, columns);
}

Value tile(Value x, int64_t columns) {
  expect(columns % x.dim(-1) == 0, "tile", "the row must fit a whole number of times", {x});
  return columns == x.dim(-1) ? x : by_row({.op = Op::tile}, x, columns);
}

Value reshape(Value x, const Shape& shape) {
  expect(element_count(shape) == element_count(x.shape()), "reshape", "the element count must stay", {x});
  if (shape == x.shape()) return x;
  expect(!x.node().length, "reshape", "rows that have a length keep their shape", {x});
  const Shape strides = layout_of(x).strides;
  const Shape dense = dense_strides(x.shape());
  bool is_dense = true;
  for (int64_t axis = 0; axis < x.rank(); ++axis) is_dense &= x.dim(axis) == 1 || strides[axis] == dense[axis];
  Layout layout = layout_of(is_dense ? x : convert(x, x.dtype()));
  layout.strides = dense_strides(shape);
  return view(layout, shape, {});
}

Value slice(Value x, int64_t axis, int64_t begin, int64_t end) {
  if (axis < 0) axis += x.rank();
  expect(axis >= 0 && axis < x.rank() && 0 <= begin && begin < end && end <= x.dim(axis), "slice",
         "the range must lie inside the value", {x});
  expect(!x.node().length || axis == 2, "slice", "rows that have a length are sliced only by column", {x});
  Layout layout = layout_of(x);
  layout.offset += begin * layout.strides[axis];
  Shape shape = x.shape();
  shape[axis] = end - begin;
  return view(layout, shape, x.node().length);
}

Value permute(Value x, const std::vector<int64_t>& axes) {
  std::vector<int64_t> all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  expect(std::ranges::is_permutation(axes, all), "permute", "each axis must be named once", {x});
  expect(!x.node().length, "permute", "rows that have a length keep their place", {x});
  const Layout from = layout_of(x);
  Layout to{from.base, from.offset};
  Shape shape;
  for (const int64_t axis : axes) {
    shape.push_back(x.dim(axis));
    to.strides.push_back(from.strides[axis]);
  }
  return view(to, shape, {});
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  expect(!parts.empty(), "concat", "needs a part", parts);
  const Value first = parts[0];
  if (axis < 0) axis += first.rank();
  expect(axis >= 0 && axis < first.rank(), "concat", "the axis must exist", parts);
  Node node{.op = Op::concat, .dtype = first.dtype(), .shape = first.shape(), .axis = axis};
  node.shape[axis] = 0;
  for (const Value& part : parts) {
    Shape others = part.shape();
    if (part.rank() == first.rank()) others[axis] = node.shape[axis];
    expect(others == node.shape && part.dtype() == node.dtype, "concat", "parts may differ only along the axis", parts);
    expect(!node.length && (!part.node().length || axis > 0), "concat", "only the last rows may have a length", parts);
    if (axis == 1 && part.node().length) {
      node.length = {part.node().length->counts, part.node().length->base + node.shape[1]};
    }
    node.shape[axis] += part.dim(axis);
    node.inputs.push_back(part.id());
  }
  if (axis == 2) node.length = common_length("concat", parts);
  return first.graph().add(std::move(node));
}

Value pad(Value x, int64_t axis, int64_t before, int64_t after) {
  if (axis < 0) axis += x.rank();
  expect(axis >= 0 && axis < x.rank() && before >= 0 && after >= 0, "pad", "needs an axis and two counts", {x});
  const auto zeros = [&](int64_t count) {
    Node node = convert(x.graph().scalar(0), x.dtype()).node();
    node.shape = x.shape();
    node.shape[axis] = count;
    return x.graph().add(std::move(node));
  };
  std::vector<Value> parts{x};
  if (before > 0) parts.insert(parts.begin(), zeros(before));
  if (after > 0) parts.push_back(zeros(after));
  return parts.size() == 1 ? x : concat(parts, axis);
}

Value gather(Value table, Value indices) { return look_up(Op::gather, table, indices); }

Value choose(Value table, Value indices) { return look_up(Op::choose, table, indices); }

Value pick(Value x, Value indices) {
  Shape shape = x.shape();
  shape.back() = 1;
  expect(indices.dtype() == DType::i32 && indices.shape() == shape, "pick", "needs an i32 for each row", {x, indices});
  return by_row({.op = Op::pick, .inputs = {indices.id()}}, x, 1);
}

Value with_length(Value x, Value counts, int64_t base) {
  expect_counts("with_length", x, counts);
  return view(layout_of(x), x.shape(), RowCount{counts.id(), base});
}

Value write(Value state, Value rows, Value counts, int64_t base) {
  const auto is_state = [](Value x) { return x.op() == Op::state || x.op() == Op::write; };
  expect_counts("write", rows, counts);
  expect(is_state(state) && state.rank() == 3 && state.dim(0) == rows.dim(0) && state.dim(1) >= rows.dim(1) &&
             state.dim(2) == rows.dim(2),
         "write", "needs a state [batch, capacity, columns] that matches the rows", {state, rows});
  expect(!is_state(layout_of(rows).base), "write", "the rows must be computed, not a view of state", {state, rows});
  const std::vector inputs{state.id(), rows.id(), counts.id()};
  return state.graph().add(
      {.op = Op::write, .dtype = state.dtype(), .shape = state.shape(), .inputs = inputs, .offset = base});
}

Value matmul(Value x, Value w) {
  const auto suits = [](Value v) {
    return v.dtype() == DType::f32 || v.dtype() == DType::bf16 || v.dtype() == DType::e4m3 || v.dtype() == DType::i8;
  };
  expect(w.rank() == 2 && w.dim(1) == x.dim(-1) && suits(x) && suits(w), "matmul",
         "needs floating-point or i8 [..., K] and [outputs, K]", {x, w});
  return by_row({.op = Op::matmul, .inputs = {with_even_rows(w).id()}}, with_even_rows(x), w.dim(0));
}

Value convolve(Value x, Value w, const std::vector<int64_t>& taps) {
  expect(!taps.empty() && !x.node().length, "convolve", "needs a tap, and rows that have no length", {x});
  const int64_t k = x.dim(-1) * std::ssize(taps);
  return matmul(by_row({.op = Op::unfold, .dtype = x.dtype(), .taps = taps}, with_even_rows(x), k), w);
}

Value attention(Value queries, const std::vector<KeyValues>& segments, int64_t head_dim) {
  expect(segments.size() == 1 || segments.size() == 2, "attention", "needs one or two segments", {queries});
  Node node = attention_over(segments, queries, head_dim);
  node.attention.scale = static_cast<float>(1 / std::sqrt(head_dim));
  return by_row(std::move(node), with_even_rows(queries), queries.dim(2));
}

Value prefix_attention(Value queries, const KeyValues& prefix, const KeyValues& own, int64_t head_dim) {
  Node node = attention_over({prefix, own}, queries, head_dim);
  expect(own.keys.dim(1) == queries.dim(1) && !own.keys.node().length, "attention",
         "needs one key of their own for each query, and no padding among those", {queries, own.keys});
  node.attention.scale = static_cast<float>(1 / std::sqrt(head_dim));
  node.attention.triangular = true;
  return by_row(std::move(node), with_even_rows(queries), queries.dim(2));
}

Value attention(Value queries, const KeyValues& segment, int64_t head_dim, const Scores& scores) {
  Node node = attention_over({segment}, queries, head_dim);
  if (!std::isnormal(scores.scale) || scores.scale < 0) {
    throw Error("attention: the scale must be positive and finite; found {}", scores.scale);
  }
  if (scores.softcap != 0 && (!std::isnormal(scores.softcap) || scores.softcap < 0)) {
    throw Error("attention: the softcap must be positive and finite, or 0 for none; found {}", scores.softcap);
  }
  node.attention.scale = scores.scale;
  node.attention.softcap = scores.softcap;
  if (const std::optional<Value>& bias = scores.bias) {
    const auto spans = [&](int64_t axis, int64_t size) { return bias->dim(axis) == 1 || bias->dim(axis) == size; };
    expect(bias->rank() == 4 && spans(0, queries.dim(0)) && spans(1, node.attention.heads) &&
               spans(2, queries.dim(1)) && bias->dim(3) == segment.keys.dim(1),
           "attention", "needs a bias [batch or 1, heads or 1, queries or 1, keys]", {queries, segment.keys, *bias});
    const bool suits = bias->dtype() == DType::f32 && layout_of(*bias).strides.back() == 1;
    node.inputs.push_back((suits ? *bias : convert(*bias, DType::f32)).id());
    node.attention.biased = true;
  }
  return by_row(std::move(node), with_even_rows(queries), queries.dim(2));
}

Value causal_attention(Value queries, const Cache& cache, Value position, int64_t window, int64_t head_dim,
                       float scale) {
  expect_counts("attention", queries, position);
  const auto& [keys, values] = cache.rings;
  const std::optional<KeyValues>& codebooks = cache.codebooks;
  const int64_t key_width = codebooks ? coded_bytes(head_dim, codebooks->keys.dim(0)) : head_dim;
  const int64_t value_width = codebooks ? coded_bytes(head_dim, codebooks->values.dim(0)) : head_dim;
  const int64_t kv_heads = keys.dim(-1) / key_width;
  const auto holds = [&](Value ring, int64_t width) {
    return ring.shape() == Shape{queries.dim(0), keys.dim(1), kv_heads * width} &&
           (ring.dtype() == DType::u8) == codebooks.has_value();
  };
  expect(holds(keys, key_width) && holds(values, value_width) && queries.dim(2) % (kv_heads * head_dim) == 0 &&
             0 < window && window <= keys.dim(1),
         "attention", "needs rings of whole heads that hold the window, and a whole number of query heads for each",
         {queries, keys, values});
  Node node{.op = Op::attention, .inputs = {with_even_rows(keys).id(), with_even_rows(values).id(), position.id()}};
  node.attention = {.heads = queries.dim(2) / head_dim, .kv_heads = kv_heads, .scale = scale, .causal_window = window};
  if (codebooks) node.inputs.insert(node.inputs.end(), {codebooks->keys.id(), codebooks->values.id()});
  return by_row(std::move(node), with_even_rows(queries), queries.dim(2));
}

Value resize(Value pixels, Value frames, int64_t height, int64_t width, Border border) {
  expect(pixels.dtype() == DType::u8 && pixels.rank() == 1 && frames.dtype() == DType::i32 && frames.rank() == 2 &&
             frames.dim(1) == 5 && pixels.op() == Op::input && frames.op() == Op::input,
         "resize", "needs inputs u8 [bytes] and i32 [n, 5]", {pixels, frames});
  const Shape shape{frames.dim(0), height, width, 3};
  return pixels.graph().add({.op = Op::resize, .shape = shape, .inputs = {pixels.id(), frames.id()}, .border = border});
}

}  // namespace tachy
