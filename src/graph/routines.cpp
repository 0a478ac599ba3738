#include "graph/routines.h"

#include <fmt/core.h>

#include <numeric>

#include "graph/building.h"

namespace tachy {
namespace {

constexpr int64_t kMostGroups = 512;
constexpr int64_t kMostChoices = 64;

Value by_routine(Routine routine, Node node, Value x, int64_t columns) {
  node.op = Op::routine;
  node.routine = routine;
  return by_row(std::move(node), with_even_rows(cast(x, DType::f32)), columns);
}

void expect_heads(std::string_view op, Value x, int64_t head_dim) {
  const bool suits = head_dim >= 32 && head_dim <= 512 && std::has_single_bit(static_cast<uint64_t>(head_dim));
  expect(suits && x.dim(-1) % head_dim == 0, op, "needs whole heads of 32, 64, 128, 256 or 512 columns", {x});
}

// A single row's choices are different groups already.
Groups group_one_row(Value choices, int64_t count) {
  const int64_t size = choices.dim(-1);
  std::vector<int32_t> in_order(size);
  std::iota(in_order.begin(), in_order.end(), 0);
  const auto table = [&](std::string_view name, const Shape& shape, const std::vector<int32_t>& elements) {
    return choices.graph().tensor(fmt::format("{} {}", size, name), HostTensor::from(DType::i32, shape, elements));
  };
  return {count, 1, table("slots", choices.shape(), in_order), table("sources", {size}, std::vector<int32_t>(size)),
          reshape(choices, {size})};
}

// The `select` that w is, or is rows of.
std::optional<Value> selection_of(Value w) {
  if (w.op() == Op::view) w = w.input(0);
  return w.op() == Op::select ? std::optional(w) : std::nullopt;
}

int64_t first_row_of(Value w) { return w.op() == Op::view ? w.node().offset / w.dim(1) : 0; }

}  // namespace

Value top_k(Value x, int64_t count) {
  expect(count > 0 && count <= std::min(x.dim(-1), kMostChoices) && x.dim(-1) <= kMostGroups, "top_k",
         fmt::format("takes up to {} of up to {} columns", kMostChoices, kMostGroups), {x});
  return by_routine(Routine::top_k, {.dtype = DType::i32}, x, count);
}

Groups group_rows(Value choices, int64_t count) {
  expect(choices.dtype() == DType::i32 && choices.rank() == 3 && choices.dim(0) == 1 && count <= kMostGroups,
         "group_rows", fmt::format("needs i32 [1, rows, k], and at most {} groups", kMostGroups), {choices});
  const std::optional<RowCount>& length = choices.node().length;
  if (choices.dim(1) == 1 && !length) return group_one_row(choices, count);

  // Tall tiles suit tensor cores, once the groups fill them.
  const int64_t size = element_count(choices.shape());
  const GroupLayout layout{size, count, size >= 128 * count ? 128 : 64};
  Graph& graph = choices.graph();
  const Value table = graph.add({.op = Op::routine,
                                 .dtype = DType::i32,
                                 .shape = {layout.size},
                                 .inputs = {with_even_rows(choices).id()},
                                 .routine = Routine::group,
                                 .sizes = {.groups = count, .tile = layout.tile}});
  const Value slots = reshape(slice(table, 0, layout.slots, layout.sources), choices.shape());
  return {count, layout.tile, length ? with_length(slots, {graph, length->counts}, length->base) : slots,
          slice(table, 0, layout.sources, layout.groups), slice(table, 0, layout.groups, layout.size)};
}

Value select(Value stack, const Groups& groups) {
  expect(stack.rank() == 2 && stack.dim(0) % groups.count == 0, "select", "needs a matrix for each group", {stack});
  return stack.graph().add({.op = Op::select,
                            .dtype = stack.dtype(),
                            .shape = {stack.dim(0) / groups.count, stack.dim(1)},
                            .inputs = {with_even_rows(stack).id(), groups.groups.id()},
                            .tile = groups.tile});
}

Value stack_behind(Value w) {
  const std::optional<Value> selection = selection_of(w);
  return selection ? selection->input(0) : w;
}

Value select_like(Value w, Value stack) {
  const std::optional<Value> selection = selection_of(w);
  if (!selection) return stack;
  const Groups groups{
      .count = stack.dim(0) / selection->dim(0), .tile = selection->node().tile, .groups = selection->input(1)};
  return slice(select(stack, groups), 0, first_row_of(w), first_row_of(w) + w.dim(0));
}

Value as_output_factors(Value w) {
  const std::optional<Value> selection = selection_of(w);
  if (!selection) return reshape(w, {w.dim(0)});
  const Value stack = selection->input(0);
  const Value by_group = reshape(stack, {stack.dim(0) / selection->dim(0), selection->dim(0)});
  return choose(slice(by_group, 1, first_row_of(w), first_row_of(w) + w.dim(0)), selection->input(1));
}

Value hadamard(Value x, int64_t head_dim) {
  expect_heads("hadamard", x, head_dim);
  return by_routine(Routine::hadamard, {.sizes = {head_dim}}, x, x.dim(-1));
}

Value encode(Value x, int64_t head_dim, Value codebook) {
  expect_heads("encode", x, head_dim);
  const int64_t size = codebook.dim(0);
  expect(codebook.dtype() == DType::f32 && codebook.rank() == 1 && (size == 4 || size == 8 || size == 16), "encode",
         "needs a codebook of 4, 8 or 16 f32", {codebook});
  return by_routine(Routine::encode, {.dtype = DType::u8, .inputs = {codebook.id()}, .sizes = {head_dim}}, x,
                    x.dim(-1) / head_dim * coded_bytes(head_dim, size));
}

Value sample(Value logits, Value settings, Value seed) {
  expect(row_count(logits.shape()) == 1 && !logits.node().length && settings.dtype() == DType::f32 &&
             settings.shape() == Shape{3} && seed.dtype() == DType::i32 && seed.shape() == Shape{1},
         "sample", "needs one row, f32 [3] and i32 [1]", {logits, settings, seed});
  return by_routine(Routine::sample, {.dtype = DType::i32, .inputs = {settings.id(), seed.id()}}, logits, 1);
}

}  // namespace tachy
