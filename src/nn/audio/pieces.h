// Decoding a long sequence in overlapping pieces, so that memory does not grow with its length.
#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace tachy::nn {

// Pieces of one size, which share a plan. If a row's result depends on at most `context` rows to each side, they give
// what one piece would: the first and the last end where the sequence does, and no other end is near a row that is
// kept.
class Pieces {
 public:
  // Each has about `most` rows, or more if the context needs that. It starts at a multiple of `grain`, which must
  // divide `rows`.
  Pieces(int64_t rows, int64_t most, int64_t context, int64_t grain = 1)
      : rows_(rows), context_(round_up(context, grain)), size_(rows) {
    most = std::max({most, 4 * context_, grain});
    if (rows <= most) return;
    const int64_t inner = rows - 2 * context_;
    size_ = round_up(ceil_div(inner, ceil_div(inner, most - 2 * context_)), grain) + 2 * context_;
    count_ = ceil_div(inner, size_ - 2 * context_);
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t start(int64_t piece) const { return std::min(piece * (size_ - 2 * context_), rows_ - size_); }
  // The piece gives the rows from here to the next one's seam.
  [[nodiscard]] int64_t seam(int64_t piece) const {
    if (piece == 0 || piece == count_) return piece == 0 ? 0 : rows_;
    return start(piece - 1) + size_ - context_;
  }

 private:
  int64_t rows_;
  int64_t context_;
  int64_t size_;
  int64_t count_ = 1;
};

}  // namespace tachy::nn
