// Which rows of x a block multiplies, and by which rows of the weights.
//
// If kGroupStride, the matmul is routed: pointer kGroupsAt holds each row's group, which is read before the previous
// kernel ends. A tile's rows all have one group; with kAlone, that leaves it one row.
#pragma once

#include "common.cuh"

namespace tachy::device {

// How far down the weights of this row of x lie.
template <class C>
TACHY_DEVICE int weight_shift(const Args& args, int row) {
  if constexpr (C::kGroupStride == 0) {
    return 0;
  } else {
    // Only the first of kGroupTile rows is sure to be no padding.
    return __ldcg(pointer<const int>(args, C::kGroupsAt) + row / C::kGroupTile * C::kGroupTile) * C::kGroupStride;
  }
}

// Past x's ends a convolution reads zeros. Other matmuls may read its last row again, for results that go nowhere.
template <class C>
TACHY_DEVICE bool is_read(int row, int rows) {
  return !C::kConvolves || (row >= 0 && row < rows);
}

template <class C>
struct RowTile {
  const Args& args;
  u32 index;
  int first = index * (C::kAlone ? 1 : C::kRows);

  // The rows from here on are not this tile's to write.
  TACHY_DEVICE int end() const { return C::kAlone ? first + 1 : count(args.rows[0]); }
  TACHY_DEVICE int shift() const { return weight_shift<C>(args, first); }
};

}  // namespace tachy::device
