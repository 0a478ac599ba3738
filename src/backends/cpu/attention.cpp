// Two matmuls around a softmax, a tile of queries at a time. Query heads that share a key head are rows of one problem.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "backends/cpu/gemm.h"
#include "backends/cpu/interpreter.h"
#include "backends/cpu/steps.h"
#include "backends/cpu/vectors.h"
#include "core/error.h"
#include "quant/formats.h"

namespace tachy::cpu {
namespace {

constexpr int64_t kTileQueries = 64;

const std::byte* row_of(const View& view, int64_t sequence, int64_t row, const Memory& memory) {
  return memory.contents(view, sequence * view.strides[0] + row * view.strides[1]);
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
};

// The keys and values that one sequence's `rows` queries see, from every segment, laid out as the matmuls' weights.
class Context {
 public:
  Context(const Attention& attention, int64_t sequence, int64_t rows, const Memory& memory)
      : attention_(attention), head_dim_(attention.head_dim()), width_(attention.kv_heads * head_dim_) {
    std::vector<std::pair<const Attention::Segment*, int64_t>> places;
    if (attention.causal) {
      const Attention::Segment& ring = attention.segments[0];
      const int64_t position = std::max<int64_t>(memory.count(attention.causal->position, sequence), 0);
      before_ = std::min(position, attention.causal->window - 1);
      for (int64_t at = position - before_; at < position + rows; ++at)
        places.emplace_back(&ring, at % ring.keys.shape[1]);
    } else {
      for (const Attention::Segment& segment : attention.segments) {
        before_ = std::ssize(places);
        const int64_t count = memory.true_count(segment.length, sequence, segment.keys.shape[1]);
        for (int64_t row = 0; row < count; ++row) places.emplace_back(&segment, row);
      }
    }
    size_ = std::ssize(places);
    keys_.resize(size_ * width_);
    values_.resize(width_ * size_);

    const auto read = [&](const View& view, size_t codebook, int64_t row, float* out) {
      const std::byte* start = row_of(view, sequence, row, memory);
      if (view.dtype != DType::u8) return widen(view.dtype, start, width_, out);
      decode(start, memory.row<float>(attention.causal.value().codebooks.at(codebook)), head_dim_, {out, out + width_});
      if (attention.queries.dtype != DType::bf16) return;
      for (float& x : std::span(out, width_)) x = from_bf16(to_bf16(x));
    };
    std::vector<float> value(width_);
    for (int64_t key = 0; key < size_; ++key) {
      const auto [segment, row] = places[key];
      read(segment->keys, 0, row, &keys_[key * width_]);
      read(segment->values, 1, row, value.data());
      for (int64_t column = 0; column < width_; ++column) values_[column * size_ + key] = value[column];
    }
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] Range seen_by(int64_t row) const {
    if (!attention_.causal) return {0, attention_.triangular ? before_ + row + 1 : size_};
    return {std::max<int64_t>(before_ + row + 1 - attention_.causal->window, 0), before_ + row + 1};
  }
  // [range, head_dim]
  [[nodiscard]] Matrix keys(int64_t head, Range range) const {
    return matrix(&keys_[range.begin * width_ + head * head_dim_], range.size(), width_);
  }
  // [head_dim, range]
  [[nodiscard]] Matrix values(int64_t head, Range range) const {
    return matrix(&values_[head * head_dim_ * size_ + range.begin], head_dim_, size_);
  }

 private:
  static Matrix matrix(const float* data, int64_t rows, int64_t stride) {
    return {reinterpret_cast<const std::byte*>(data), DType::f32, rows, stride};
  }

  const Attention& attention_;
  int64_t head_dim_;
  int64_t width_;
  int64_t size_ = 0;
  int64_t before_ = 0;  // The keys before the first query's own.
  std::vector<float> keys_;
  std::vector<float> values_;
};

// Replaces one query's products with the keys by their softmax weights.
void weigh(std::span<float> products, const Attention& attention, const std::array<int64_t, 3>& sequence_head_row,
           const Memory& memory) {
  if (attention.softcap == 0 && !attention.bias) return softmax(products.data(), std::ssize(products), attention.scale);
  for (float& score : products) {
    score *= attention.scale;
    if (attention.softcap > 0) score = attention.softcap * std::tanh(score / attention.softcap);
  }
  if (const std::optional<View>& bias = attention.bias) {
    const int64_t first =
        std::inner_product(sequence_head_row.begin(), sequence_head_row.end(), bias->strides.begin(), int64_t{0});
    const auto* own = reinterpret_cast<const float*>(memory.contents(*bias, first));
    apply(Fn::add, products.data(), own, 0, std::ssize(products), products.data());
  }
  softmax(products.data(), std::ssize(products), 1);
}

// Dense [queries.rows(), head_dim]. `row(query)` is a query's row of the sequence.
std::vector<float> attend(const PackedRows& queries, const auto& row, const Context& context, int64_t kv_head,
                          const auto& to_weights) {
  const Range all{context.seen_by(row(0)).begin, context.seen_by(row(queries.rows() - 1)).end};
  std::vector<float> scores(queries.rows() * all.size());
  multiply(queries, {context.keys(kv_head, all)}, scores.data());
  for (int64_t query = 0; query < queries.rows(); ++query) {
    const Range seen = context.seen_by(row(query));
    const std::span own(&scores[query * all.size()], all.size());
    std::ranges::fill(own.first(seen.begin - all.begin), 0.0F);
    to_weights(query, own.subspan(seen.begin - all.begin, seen.size()));
    std::ranges::fill(own.last(all.end - seen.end), 0.0F);
  }

  const PackedRows weights(queries.rows(), all.size(), [&](int64_t query, int64_t first, int64_t count, float* out) {
    std::copy_n(&scores[query * all.size() + first], count, out);
  });
  std::vector<float> mixed(queries.rows() * queries.columns());
  multiply(weights, {context.values(kv_head, all)}, mixed.data());
  return mixed;
}

// `wanted` are rising rows of the sequence.
void run_sequence(const Attention& attention, int64_t sequence, const std::vector<int64_t>& wanted,
                  const Memory& memory) {
  const int64_t rows = std::ssize(wanted);
  const Context context(attention, sequence, wanted.back() + 1, memory);
  if (context.size() == 0) throw Error("attention: sequence {} has no keys, but needs at least one", sequence);
  const View& view = attention.queries;
  const int64_t width = view.shape.back();
  const int64_t head_dim = attention.head_dim();
  const int64_t group = attention.heads / attention.kv_heads;
  std::vector<float> result(rows * width);

#pragma omp parallel if (rows * width * context.size() >= kParallelProducts)
  {
#pragma omp for collapse(2) schedule(dynamic)
    for (int64_t kv_head = 0; kv_head < attention.kv_heads; ++kv_head) {
      for (int64_t top = 0; top < rows * group; top += kTileQueries) {
        const auto index = [&](int64_t query) { return (top + query) / group; };
        const auto row = [&](int64_t query) { return wanted[index(query)]; };
        const auto head = [&](int64_t query) { return kv_head * group + (top + query) % group; };
        const auto column = [&](int64_t query) { return head(query) * head_dim; };
        const auto read = [&](int64_t query, int64_t first, int64_t count, float* out) {
          const std::byte* start = row_of(view, sequence, row(query), memory);
          widen(view.dtype, start + (column(query) + first) * size_of(view.dtype), count, out);
        };
        const auto to_weights = [&](int64_t query, std::span<float> products) {
          weigh(products, attention, {sequence, head(query), row(query)}, memory);
        };
        const PackedRows queries(std::min(kTileQueries, rows * group - top), head_dim, read);
        const std::vector<float> mixed = attend(queries, row, context, kv_head, to_weights);
        for (int64_t query = 0; query < queries.rows(); ++query) {
          std::copy_n(&mixed[query * head_dim], head_dim, &result[index(query) * width + column(query)]);
        }
      }
    }

    Interpreter epilogue(attention.epilogue, memory, width);
#pragma omp for
    for (int64_t i = 0; i < rows; ++i) {
      epilogue.run(sequence * view.shape[1] + wanted[i], 0, std::array<const float*, 1>{&result[i * width]});
    }
  }
}

}  // namespace

void run(const Attention& attention, const std::optional<Length>& length, const Memory& memory) {
  const Shape& shape = attention.queries.shape;
  const TrueRows rows(shape, length, memory);
  std::vector<std::vector<int64_t>> wanted(shape[0]);
  for (int64_t i = 0; i < rows.size(); ++i) wanted[rows[i] / shape[1]].push_back(rows[i] % shape[1]);
  for (int64_t sequence = 0; sequence < shape[0]; ++sequence) {
    if (!wanted[sequence].empty()) run_sequence(attention, sequence, wanted[sequence], memory);
  }
}

}  // namespace tachy::cpu
