// A warp codes a head, a lane eight columns at a time: those make whole bytes. The bytes are the CPU's.
#pragma once

#include "warp_row.cuh"

namespace tachy::device {

template <class C>
TACHY_DEVICE void encode(const Args& args) {
  const WarpRow<C> head{args};
  if (!head.start()) return;
  double squares = 0;  // So that the order of the sum does not show.
  TACHY_UNROLL for (int i = 0; i < C::kWidth; i += 32) {
    const double x = head.x()[i + head.lane];
    squares += x * x;
  }
  TACHY_UNROLL for (int gap = 16; gap > 0; gap /= 2) squares += __shfl_xor_sync(~0U, squares, gap);
  const auto length = static_cast<float>(sqrt(squares));
  u8* coded = head.template result<u8>(2);
  if (head.lane == 0) *reinterpret_cast<float*>(coded) = length;

  const float* codebook = pointer<const float>(args, 1);
  for (int run = head.lane; run < C::kWidth / 8; run += 32) {
    u32 codes = 0;
    TACHY_UNROLL for (int i = 0; i < 8; ++i) {
      const float unit = head.x()[run * 8 + i] / fmaxf(length, 1e-6F);
      TACHY_UNROLL for (int j = 1; j < 1 << C::kBits; ++j) {
        if ((codebook[j - 1] + codebook[j]) / 2 < unit) codes += 1U << i * C::kBits;
      }
    }
    TACHY_UNROLL for (int i = 0; i < C::kBits; ++i) coded[4 + run * C::kBits + i] = codes >> 8 * i;
  }
}

}  // namespace tachy::device
