// A warp holds a head in registers: x[i] of lane l is column 32 i + l. So only five rounds of butterflies cross lanes.
#pragma once

#include "warp_row.cuh"

namespace tachy::device {

template <class C>
TACHY_DEVICE void hadamard(const Args& args) {
  constexpr int kOwn = C::kWidth / 32;
  const WarpRow<C> head{args};
  if (!head.start()) return;
  float x[kOwn];
  TACHY_UNROLL for (int i = 0; i < kOwn; ++i) x[i] = head.x()[i * 32 + head.lane];
  TACHY_UNROLL for (int gap = 1; gap < 32; gap *= 2) {
    TACHY_UNROLL for (float& own : x) own = __shfl_xor_sync(~0U, own, gap) + (head.lane & gap ? -own : own);
  }
  TACHY_UNROLL for (int gap = 1; gap < kOwn; gap *= 2) {
    TACHY_UNROLL for (int i = 0; i < kOwn; ++i) {
      if (i & gap) continue;
      const float low = x[i];
      x[i] = low + x[i + gap];
      x[i + gap] = low - x[i + gap];
    }
  }
  const float factor = rsqrtf(C::kWidth);
  TACHY_UNROLL for (int i = 0; i < kOwn; ++i) head.template result<float>(1)[i * 32 + head.lane] = x[i] * factor;
}

}  // namespace tachy::device
