// x w^T in float32, for weights that stay as the checkpoint has them.
//
// Vectors run along x's rows and w's elements are broadcast, so only x, the small operand, is transposed. Each
// accumulator adds its products in the order of K, whatever the threads, the tile or the other rows are.
#pragma once

#include <hwy/aligned_allocator.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/tensor.h"

namespace tachy::cpu {

// Row-major.
struct Matrix {
  const std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t stride = 0;  // Between rows, in elements.

  [[nodiscard]] const std::byte* at(int64_t row, int64_t column) const {
    return data + bytes_of(dtype, row * stride + column);
  }
};

// A matrix whose elements stand for themselves times the scale of their block of columns.
struct Weights {
  Matrix codes;
  Matrix scales;
  int64_t block = 0;  // 0 if there are no scales. It divides `PackedRows::kChunk`.
};

// A tile of x's rows, as [chunk of K][panel of rows][column in the chunk][row in the panel].
class PackedRows {
 public:
  static constexpr int64_t kPanel = 16;     // A cache line.
  static constexpr int64_t kChunk = 256;    // So that a strip of w stays in the first-level cache,
  static constexpr int64_t kMaxRows = 384;  // and a chunk of x in the second.

  // Gives `count` columns of a row, from column `first` on. Several threads may call it at once.
  using Reader = std::function<void(int64_t row, int64_t first, int64_t count, float* out)>;

  PackedRows(int64_t rows, int64_t columns, const Reader& read);

  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  // The chunk that starts at this column.
  [[nodiscard]] const float* chunk(int64_t first) const { return &elements_[first * round_up(rows_, kPanel)]; }

 private:
  int64_t rows_;
  int64_t columns_;
  hwy::AlignedFreeUniquePtr<float[]> elements_;  // NOLINT(*-avoid-c-arrays)
};

// A multiple of this many rows of w wastes no arithmetic.
inline constexpr int64_t kWholeStrips = 12;

// Fills `out`, dense [x.rows(), w.rows], on the calling thread.
void multiply(const PackedRows& x, const Weights& weights, float* out);

}  // namespace tachy::cpu
