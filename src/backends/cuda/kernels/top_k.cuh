// A warp holds a row in registers, and takes its largest element out again and again.
#pragma once

#include "warp_row.cuh"

namespace tachy::device {

// Rises with x, NaN included, and is never 0.
TACHY_DEVICE u32 rank_of(float x) {
  const u32 bits = x == 0 ? 0 : __float_as_uint(x);
  return max(bits >> 31 ? ~bits : bits | 0x80000000, 1U);
}

template <class C>
TACHY_DEVICE void top_k(const Args& args) {
  constexpr int kOwn = ceil_div(C::kWidth, 32);
  const WarpRow<C> row{args};
  if (!row.start()) return;
  u32 ranks[kOwn];
  TACHY_UNROLL for (int i = 0; i < kOwn; ++i) {
    ranks[i] = i * 32 + row.lane < C::kWidth ? rank_of(row.x()[i * 32 + row.lane]) : 0;
  }
  for (int place = 0; place < C::kResultColumns; ++place) {
    u32 best = 0;
    u32 column = 0;
    TACHY_UNROLL for (int i = 0; i < kOwn; ++i) {
      if (ranks[i] > best) column = i * 32 + row.lane;
      best = max(best, ranks[i]);
    }
    column = __reduce_min_sync(~0U, best == __reduce_max_sync(~0U, best) ? column : ~0U);
    TACHY_UNROLL for (int i = 0; i < kOwn; ++i) ranks[i] = column == i * 32 + row.lane ? 0 : ranks[i];
    if (row.lane == 0) row.template result<i32>(1)[place] = column;
  }
}

}  // namespace tachy::device
