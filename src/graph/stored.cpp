#include "graph/stored.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace tachy {
namespace {

template <class T>
size_t hash_of(std::span<const T> elements) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(elements.data()), elements.size_bytes()});
}

// Follows views, copies and gathers by a stored table back to the matrix that they show, and gives its row for each of
// w's.
std::optional<std::pair<Value, std::vector<int64_t>>> trace_rows(Value w) {
  const int64_t k = w.dim(1);
  std::vector<int64_t> rows(w.dim(0));
  std::iota(rows.begin(), rows.end(), 0);
  const auto is_gathered = [&] { return w.op() == Op::gather && w.input(1).op() == Op::tensor; };
  for (; w.op() == Op::view || w.node().applies(Fn::to_f32) || is_gathered(); w = w.input(0)) {
    if (is_gathered()) {
      const std::span table = w.graph().contents(w.input(1).node()).as<int32_t>();
      for (int64_t& row : rows) row = std::clamp<int64_t>(table[row], 0, w.input(0).dim(0) - 1);
    }
    if (w.op() != Op::view) continue;
    const Shape& strides = w.node().strides;
    if (w.input(0).dim(-1) != k || strides.back() != 1) return std::nullopt;
    for (int64_t& row : rows) {
      int64_t offset = w.node().offset;
      for (int64_t axis = w.rank() - 2; axis >= 0; row /= w.dim(axis--)) offset += row % w.dim(axis) * strides[axis];
      if (offset % k != 0) return std::nullopt;
      row = offset / k;
    }
  }
  return std::pair(w, std::move(rows));
}

// On the host, as a step would round what it copies, and so lose int8's -128.
Value take_rows(Value tensor, std::span<const int64_t> rows) {
  if (std::ssize(rows) == tensor.dim(0) && std::ranges::is_sorted(rows)) return tensor;
  Graph& graph = tensor.graph();
  const int64_t width = bytes_of(tensor.dtype(), tensor.dim(1));
  const std::span all = graph.contents(tensor.node()).as<std::byte>();
  std::vector<std::byte> taken(rows.size() * width);
  for (int64_t i = 0; i < std::ssize(rows); ++i) std::copy_n(&all[rows[i] * width], width, &taken[i * width]);
  return graph.tensor(fmt::format("{}, rows {:x}", graph.name_of(tensor.node()), hash_of(rows)),
                      HostTensor::from(tensor.dtype(), {std::ssize(rows), tensor.dim(1)}, std::move(taken)));
}

// If x is a matrix times a tensor of this shape, it becomes the matrix, and the tensor is returned.
std::optional<Value> take_factor(Value& x, const Shape& shape) {
  if (!x.node().applies(Fn::multiply) || x.input(1).op() != Op::tensor || x.input(1).shape() != shape) return {};
  return std::exchange(x, x.input(0)).input(1);
}

Value rotation_signs(Graph& graph, int64_t columns) {
  std::vector<float> signs(columns);
  for (int64_t column = 0; column < columns; ++column) signs[column] = rotation_sign(column);
  return graph.tensor(fmt::format("{} rotation signs", columns), HostTensor::from(DType::f32, {columns}, signs));
}

// The signs and the transform are each their own inverse.
Value undo_rotation(Value x) {
  const Value signs = rotation_signs(x.graph(), x.dim(-1));
  return rotate_blocks(x * signs) * signs;
}

// If x is a result of `undo_rotation`, it becomes the operand.
bool take_rotation(Value& x) {
  if (!x.node().applies(Fn::multiply) || !x.input(0).node().applies(Fn::rotate)) return false;
  x = x.input(0).input(0).input(0);
  return true;
}

}  // namespace

Value add_stored(Graph& graph, const std::string& name, const StoredMatrix& matrix) {
  const Value codes = graph.tensor(name, matrix.codes);
  Value w = codes * repeat(graph.tensor(name + " scales", matrix.scales), matrix.block, codes.dim(1));
  if (matrix.tensor_scale) w = w * graph.tensor(name + " tensor scale", *matrix.tensor_scale);
  if (matrix.rotated) w = undo_rotation(w);
  if (const std::optional<HostTensor>& factors = matrix.input_factors) {
    // Named by their values, so that matmuls which share them still share their input.
    w = w * graph.tensor(fmt::format("input factors {:x}", hash_of(factors->as<float>())), *factors);
  }
  return w;
}

Value dequantize(const QuantizedWeights& weights) {
  const Value w = weights.rotated ? undo_rotation(dequantize(weights.matrix)) : dequantize(weights.matrix);
  return weights.input_factors ? w * *weights.input_factors : w;
}

std::optional<QuantizedWeights> find_stored(Value w) {
  auto traced = trace_rows(w);
  if (!traced) return std::nullopt;
  auto& [matrix, rows] = *traced;
  bool rotated = take_rotation(matrix);
  const std::optional<Value> input_factors = take_factor(matrix, {w.dim(1)});
  rotated = rotated || take_rotation(matrix);
  std::optional<Value> tensor_scale = take_factor(matrix, {1});
  if (const auto by_row = take_factor(matrix, {matrix.dim(0), 1})) tensor_scale = take_rows(*by_row, rows);
  if (!matrix.node().applies(Fn::multiply) || matrix.input(1).op() != Op::repeat) return std::nullopt;
  const Value codes = matrix.input(0);
  const Value scales = matrix.input(1).input(0);
  const std::optional<Format> format = format_with(codes.dtype(), scales.dtype());
  if (codes.op() != Op::tensor || scales.op() != Op::tensor || !format ||
      matrix.input(1).node().span != traits(*format).block_in(w.dim(1))) {
    return std::nullopt;
  }
  return QuantizedWeights{
      {*format, take_rows(codes, rows), take_rows(scales, rows), tensor_scale}, input_factors, rotated};
}

}  // namespace tachy
