// What a graph means: each op as a plain loop in double precision, with no pass, plan or back end.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <map>
#include <numbers>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "graph/graph.h"
#include "support/tensors.h"

namespace tachy::test {

inline double exact_gelu(double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }

inline double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

// The graph must outlive it. Its state lasts from one run to the next.
class Reference {
 public:
  explicit Reference(const Graph& graph) : graph_(graph) {}

  // With zeros in the padding rows.
  Outputs run(const Inputs& inputs, size_t entry = 0) {
    const Graph::Entry& ports = graph_.entries().at(entry);
    values_.clear();
    for (const auto& [name, id] : ports.inputs) values_[id] = numbers_of(inputs.at(name));
    for (const NodeId id : ports.nodes) value(id);
    Outputs outputs;
    for (const auto& [name, id] : ports.outputs) outputs[name] = value(id);
    clear_padding(graph_, entry, inputs, outputs);
    return outputs;
  }

 private:
  const Numbers& value(NodeId id) {
    if (!values_.contains(id)) values_[id] = evaluate(graph_[id]);
    return values_[id];
  }

  Numbers evaluate(const Node& node) {
    switch (node.op) {
      case Op::scalar: return {node.scalar};
      case Op::tensor: return numbers_of(graph_.contents(node));
      case Op::state: return states_.try_emplace(node.index, element_count(node.shape)).first->second;
      case Op::view: return window(value(node.inputs[0]), node.offset, node.strides, node.shape);
      case Op::apply: return apply(node);
      case Op::concat: return concat(node);
      case Op::unfold: return unfold(node);
      case Op::write: return write(node);
      case Op::attention: return attention(node);
      default: return by_row(node);
    }
  }

  static Numbers window(const Numbers& base, int64_t offset, std::span<const int64_t> strides, const Shape& shape) {
    Numbers out(element_count(shape));
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      int64_t at = offset;
      for (int64_t axis = std::ssize(shape) - 1, rest = i; axis >= 0; rest /= shape[axis--]) {
        at += rest % shape[axis] * strides[axis];
      }
      out[i] = base.at(at);
    }
    return out;
  }

  Numbers broadcast(NodeId id, const Shape& shape) {
    Shape own = graph_[id].shape;
    if (own == shape) return value(id);
    own.insert(own.begin(), shape.size() - own.size(), 1);
    Shape strides = dense_strides(own);
    for (size_t axis = 0; axis < own.size(); ++axis) strides[axis] *= own[axis] > 1 ? 1 : 0;
    return window(value(id), 0, strides, shape);
  }

  Numbers apply(const Node& node) {
    const Numbers a = broadcast(node.inputs.front(), node.shape);
    const Numbers b = broadcast(node.inputs.back(), node.shape);
    const auto element = [&](size_t i) -> double {
      switch (node.fn) {
        case Fn::add: return a[i] + b[i];
        case Fn::subtract: return a[i] - b[i];
        case Fn::multiply: return a[i] * b[i];
        case Fn::divide: return a[i] / b[i];
        case Fn::maximum: return std::max(a[i], b[i]);
        case Fn::less: return a[i] < b[i] ? 1 : 0;
        case Fn::rsqrt: return 1 / std::sqrt(a[i]);
        case Fn::exp: return std::exp(a[i]);
        case Fn::log: return std::log(a[i]);
        case Fn::tanh: return std::tanh(a[i]);
        case Fn::sine: return std::sin(a[i]);
        case Fn::cosine: return std::cos(a[i]);
        case Fn::gelu_erf: return exact_gelu(a[i]);
        case Fn::gelu_tanh: return gelu(a[i]);
        case Fn::silu: return a[i] / (1 + std::exp(-a[i]));
        case Fn::turn_pairs: {
          const auto pair = [&](const Numbers& all) { return std::complex(all[i & ~1], all[i | 1]); };
          return i % 2 == 0 ? (pair(a) * pair(b)).real() : (pair(a) * pair(b)).imag();
        }
        case Fn::rotate: {
          const size_t column = i % node.shape.back();
          size_t size = 64;
          while ((column | (size - 1)) >= static_cast<size_t>(node.shape.back())) size /= 2;
          double sum = 0;
          for (size_t from = column / size * size; from <= (column | (size - 1)); ++from) {
            const int flips = std::popcount(from & (from >> 3) & 7) + std::popcount(from & column & (size - 1));
            sum += a[i - column + from] * (flips % 2 == 0 ? 1 : -1);
          }
          return sum / std::sqrt(size);
        }
        case Fn::random: return (random_bits(static_cast<uint32_t>(a[i]), i) >> 8) * 0x1p-23 - 1;
        case Fn::to_bf16: return from_bf16(to_bf16(static_cast<float>(a[i])));
        case Fn::to_e4m3: return from_e4m3(to_e4m3(static_cast<float>(a[i])));
        case Fn::to_i32: return std::trunc(a[i]);
        case Fn::to_i8: return to_i8(static_cast<float>(a[i]));
        case Fn::to_e2m1: return from_e2m1(to_e2m1(static_cast<float>(a[i])));
        case Fn::to_e8m0: return from_e8m0(to_e8m0(static_cast<float>(a[i])));
        case Fn::to_f32: break;
      }
      return a[i];
    };
    Numbers out(a.size());
    for (size_t i = 0; i < out.size(); ++i) out[i] = element(i);
    return out;
  }

  // The ops that make each row from the same row of one operand.
  Numbers by_row(const Node& node) {
    const Numbers& first = value(node.inputs.front());
    const Numbers& last = value(node.inputs.back());
    const int64_t width = graph_[node.inputs[0]].shape.back();
    const auto element = [&](int64_t row, int64_t column) {
      if (node.op == Op::gather || node.op == Op::choose) {
        return first[std::clamp<int64_t>(std::lround(last[row]), 0, std::ssize(first) / width - 1) * width + column];
      }
      const auto x = std::span(first).subspan(row * width, width);
      switch (node.op) {
        case Op::repeat: return x[column / node.span];
        case Op::tile: return x[column % width];
        case Op::reduce: return reduce(node.reduction, x.subspan(column * node.span), node.span);
        case Op::matmul: return std::inner_product(x.begin(), x.end(), &last[column * width], 0.0);
        default: throw std::logic_error("the reference lacks this op");
      }
    };
    Numbers out;
    for (int64_t row = 0; row < row_count(node.shape); ++row) {
      for (int64_t column = 0; column < node.shape.back(); ++column) out.push_back(element(row, column));
    }
    return out;
  }

  static double reduce(Reduction reduction, std::span<const double> rest, size_t span) {
    double total = 0;
    for (const double x : rest.first(std::min(span, rest.size()))) {
      if (reduction == Reduction::sum) total += x;
      if (reduction == Reduction::sum_squares) total += x * x;
      if (reduction == Reduction::max_abs) total = std::max(total, std::abs(x));
    }
    return total;
  }

  Numbers concat(const Node& node) {
    const int64_t runs = element_count({node.shape.begin(), node.shape.begin() + node.axis});
    Numbers out;
    for (int64_t run = 0; run < runs; ++run) {
      for (const NodeId id : node.inputs) {
        const Numbers& part = value(id);
        const int64_t size = std::ssize(part) / runs;
        out.insert(out.end(), part.begin() + run * size, part.begin() + (run + 1) * size);
      }
    }
    return out;
  }

  Numbers unfold(const Node& node) {
    const Numbers& x = value(node.inputs[0]);
    const int64_t width = graph_[node.inputs[0]].shape.back();
    Numbers out;
    for (int64_t row = 0; row < row_count(node.shape); ++row) {
      for (const int64_t tap : node.taps) {
        for (int64_t at = (row + tap) * width; at < (row + tap + 1) * width; ++at) {
          out.push_back(at >= 0 && at < std::ssize(x) ? x[at] : 0);
        }
      }
    }
    return out;
  }

  int64_t true_rows(NodeId id, int64_t sequence) {
    const Node& node = graph_[id];
    if (!node.length) return node.shape[1];
    return std::min(node.length->base + std::lround(value(node.length->counts)[sequence]), node.shape[1]);
  }

  Numbers write(const Node& node) {
    Numbers state = value(node.inputs[0]);
    const Numbers& rows = value(node.inputs[1]);
    const int64_t capacity = node.shape[1];
    const int64_t width = node.shape[2];
    for (int64_t sequence = 0; sequence < node.shape[0]; ++sequence) {
      const int64_t first = node.offset + std::lround(value(node.inputs[2])[sequence]);
      const int64_t count = true_rows(node.inputs[1], sequence);
      for (int64_t i = 0; i < count * width; ++i) {
        const auto x = static_cast<float>(rows[sequence * graph_[node.inputs[1]].shape[1] * width + i]);
        state[sequence * capacity * width + (first * width + i) % (capacity * width)] =
            numbers_of(tensor_of(node.dtype, {1}, {x}))[0];
      }
    }
    const Node* root = &node;
    while (root->op == Op::write) root = &graph_[root->inputs[0]];
    return states_[root->index] = state;
  }

  // The true rows of one sequence, from every other operand from `first` on: keys, or values.
  std::vector<const double*> context(const Node& node, size_t first, int64_t sequence) {
    std::vector<const double*> rows;
    for (size_t i = first; i < node.attention.operands(); i += 2) {
      const NodeId id = node.inputs[i];
      const Shape& shape = graph_[id].shape;
      for (int64_t row = 0; row < true_rows(id, sequence); ++row) {
        rows.push_back(&value(id)[(sequence * shape[1] + row) * shape[2]]);
      }
    }
    return rows;
  }

  // `at` is the sequence, the head, the query and the key.
  double score(const Node& node, double product, const Shape& at) {
    const AttentionAttributes& attention = node.attention;
    double score = product * attention.scale;
    if (attention.softcap > 0) score = attention.softcap * std::tanh(score / attention.softcap);
    if (!attention.biased) return score;
    const Shape& shape = graph_[node.inputs[3]].shape;
    int64_t index = 0;
    for (size_t axis = 0; axis < at.size(); ++axis) index = index * shape[axis] + at[axis] % shape[axis];
    return score + value(node.inputs[3])[index];
  }

  Numbers attention(const Node& node) {
    const Numbers& queries = value(node.inputs[0]);
    const int64_t heads = node.attention.heads;
    const int64_t head_dim = node.shape[2] / heads;
    Numbers out(queries.size());
    for (int64_t row = 0; row < row_count(node.shape); ++row) {
      const std::vector<const double*> keys = context(node, 1, row / node.shape[1]);
      const std::vector<const double*> values = context(node, 2, row / node.shape[1]);
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t at = (row * heads + head) * head_dim;
        const int64_t kv_at = head / (heads / node.attention.kv_heads) * head_dim;
        double total = 0;
        for (int64_t key = 0; key < std::ssize(keys); ++key) {
          const double product = std::inner_product(&queries[at], &queries[at] + head_dim, keys[key] + kv_at, 0.0);
          const double share = std::exp(score(node, product, {row / node.shape[1], head, row % node.shape[1], key}));
          for (int64_t i = 0; i < head_dim; ++i) out[at + i] += share * values[key][kv_at + i];
          total += share;
        }
        for (int64_t i = 0; i < head_dim; ++i) out[at + i] /= total;
      }
    }
    return out;
  }

  const Graph& graph_;
  std::map<NodeId, Numbers> values_;
  std::map<int64_t, Numbers> states_;
};

}  // namespace tachy::test
