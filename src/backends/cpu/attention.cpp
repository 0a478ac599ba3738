// Two matmuls around a softmax, a tile of queries at a time. Query heads that share a key head are rows of one problem.
#include <algorithm>
#include <array>
#include <vector>

#include "backends/cpu/gemm.h"
#include "backends/cpu/interpreter.h"
#include "backends/cpu/steps.h"
#include "backends/cpu/threads.h"
#include "backends/cpu/vectors.h"
#include "core/error.h"

namespace tachy::cpu {
namespace {

constexpr int64_t kTileQueries = 64;

const std::byte* row_of(const View& view, int64_t sequence, int64_t row, const Memory& memory) {
  return memory.contents(view, sequence * view.strides[0] + row * view.strides[1]);
}

// One sequence's true keys and values from every segment, laid out as the matmuls' weights.
class Context {
 public:
  Context(const Attention& attention, int64_t sequence, const Memory& memory)
      : head_dim_(attention.head_dim()), width_(attention.kv_heads * head_dim_) {
    const auto true_count = [&](const Attention::Segment& segment) {
      return memory.true_count(segment.length, sequence, segment.keys.shape[1]);
    };
    for (const Attention::Segment& segment : attention.segments) size_ += true_count(segment);
    keys_.resize(size_ * width_);
    values_.resize(width_ * size_);

    std::vector<float> value(width_);
    int64_t key = 0;
    for (const Attention::Segment& segment : attention.segments) {
      for (int64_t row = 0; row < true_count(segment); ++row, ++key) {
        widen(segment.keys.dtype, row_of(segment.keys, sequence, row, memory), width_, &keys_[key * width_]);
        widen(segment.values.dtype, row_of(segment.values, sequence, row, memory), width_, value.data());
        for (int64_t column = 0; column < width_; ++column) values_[column * size_ + key] = value[column];
      }
    }
  }

  [[nodiscard]] int64_t size() const { return size_; }
  // [size, head_dim]
  [[nodiscard]] Matrix keys(int64_t head) const { return matrix(&keys_[head * head_dim_], size_, width_); }
  // [head_dim, size]
  [[nodiscard]] Matrix values(int64_t head) const {
    return matrix(&values_[head * head_dim_ * size_], head_dim_, size_);
  }

 private:
  static Matrix matrix(const float* data, int64_t rows, int64_t stride) {
    return {reinterpret_cast<const std::byte*>(data), DType::f32, rows, stride};
  }

  int64_t head_dim_;
  int64_t width_;
  int64_t size_ = 0;
  std::vector<float> keys_;
  std::vector<float> values_;
};

// Dense [queries.rows(), head_dim].
std::vector<float> attend(const PackedRows& queries, const Context& context, int64_t kv_head, float scale) {
  const int64_t keys = context.size();
  std::vector<float> scores(queries.rows() * keys);
  multiply(queries, {context.keys(kv_head)}, scores.data());
  for (int64_t row = 0; row < queries.rows(); ++row) softmax(&scores[row * keys], keys, scale);

  const PackedRows shares(queries.rows(), keys, [&](int64_t row, int64_t first, int64_t count, float* out) {
    std::copy_n(&scores[row * keys + first], count, out);
  });
  std::vector<float> mixed(queries.rows() * queries.depth());
  multiply(shares, {context.values(kv_head)}, mixed.data());
  return mixed;
}

void run_sequence(const Attention& attention, int64_t sequence, int64_t rows, const Memory& memory) {
  const Context context(attention, sequence, memory);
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
        const auto row = [&](int64_t query) { return (top + query) / group; };
        const auto column = [&](int64_t query) { return (kv_head * group + (top + query) % group) * head_dim; };
        const auto read = [&](int64_t query, int64_t first, int64_t count, float* out) {
          const std::byte* start = row_of(view, sequence, row(query), memory);
          widen(view.dtype, start + (column(query) + first) * size_of(view.dtype), count, out);
        };
        const PackedRows queries(std::min(kTileQueries, rows * group - top), head_dim, read);
        const std::vector<float> mixed = attend(queries, context, kv_head, attention.scale);
        for (int64_t query = 0; query < queries.rows(); ++query) {
          std::copy_n(&mixed[query * head_dim], head_dim, &result[row(query) * width + column(query)]);
        }
      }
    }

    Interpreter epilogue(attention.epilogue, memory, width);
#pragma omp for
    for (int64_t row = 0; row < rows; ++row) {
      epilogue.run(sequence * view.shape[1] + row, 0, std::array<const float*, 1>{&result[row * width]});
    }
  }
}

}  // namespace

void run(const Attention& attention, const std::optional<Length>& length, const Memory& memory) {
  const Shape& shape = attention.queries.shape;
  for (int64_t sequence = 0; sequence < shape[0]; ++sequence) {
    const int64_t rows = memory.true_count(length, sequence, shape[1]);
    if (rows > 0) run_sequence(attention, sequence, rows, memory);
  }
}

}  // namespace tachy::cpu
