// `Fn::rotate` on a Fragment of a row of `kWidth`. The fragment starts at a block of 64 columns, and holds whole blocks
// or the row's end.
//
// Method: Six stages of butterflies, each within a thread or by shuffles. A column's sign is a product of three, one
// for
//         each of its lowest bits, so the first three stages take it in.
#pragma once

#include "mma.cuh"

namespace tachy::device {

template <int kWidth, class F>
TACHY_DEVICE void rotate_by_butterflies(const F& f, float (&values)[F::kSize]) {
  const auto is_whole = [&](int i, int block) { return kWidth % block == 0 || (f.column(i) | (block - 1)) < kWidth; };
  TACHY_UNROLL for (int i = 0; i < F::kSize; ++i) {
    values[i] *= is_whole(i, 64) ? 0.125F : is_whole(i, 32) ? 0.1767766953F : 0.25F;
  }
  TACHY_UNROLL for (int gap = 1; gap < 64; gap *= 2) {
    const int own_gap = gap < F::kRun ? gap : gap / F::kAcross;
    TACHY_UNROLL for (int i = 0; i < F::kSize; ++i) {
      const float sign = gap < 8 && (f.column(i) - f.begin) & 8 * gap ? -1 : 1;
      if (gap >= F::kRun && gap < F::kRun * F::kAcross) {
        const bool is_upper = f.lane() & gap / F::kRun;
        const float own = gap < 8 ? values[i] * (is_upper ? sign : 1) : values[i];
        const float sum = fmaf(own, is_upper ? -1 : 1, __shfl_xor_sync(~0U, own, gap / F::kRun));
        if (is_whole(i, 2 * gap)) values[i] = sum;
      } else if ((i & own_gap) == 0 && i + own_gap < F::kSize && is_whole(i, 2 * gap)) {
        const float upper = values[i + own_gap];
        values[i + own_gap] = fmaf(upper, -sign, values[i]);
        values[i] = fmaf(upper, sign, values[i]);
      }
    }
  }
}

// For two runs of 16 values that were loaded from bf16, and so are zeros past the row's end. A quad holds a block of
// each run, and those are two rows of mma.cuh's A. Products with ±1/8 are exact, so the tensor core does four stages:
// those across the quad, and those among four neighbouring values.
template <int kWidth, class F>
TACHY_DEVICE void rotate_by_products(const F& f, float (&values)[32]) {
  const u32 place = threadIdx.x % 4;
  const u32 output = threadIdx.x % 32 / 4;
  const auto pair = [&](int i) {
    return __float_as_uint(values[i]) >> 16 | (__float_as_uint(values[i + 1]) & 0xFFFF0000);
  };
  const auto negated_if = [](u32 odd, u32 two) { return two ^ (odd & 1) * 0x80008000; };
  TACHY_UNROLL for (int first = 0; first < 16; first += 4) {
    const u32 a[4] = {pair(first), pair(16 + first), pair(first + 2), pair(16 + first + 2)};
    const u32 eighths = 0x3E003E00 ^ (output + first / 8) << 31;
    const u32 b = negated_if(__popc(place & (output / 2 ^ first / 4 % 2 * 2)), eighths);
    TACHY_UNROLL for (int half = 0; half < 2; ++half) {
      float sums[4] = {};
      mma<bf16>(sums, a, b, negated_if(place + half, b));
      TACHY_UNROLL for (int i = 0; i < 4; ++i) values[i / 2 * 16 + first + 2 * half + i % 2] = sums[i];
    }
  }
  TACHY_UNROLL for (int gap = 4; gap < 16; gap *= 2) {
    TACHY_UNROLL for (int i = 0; i < 32; ++i) {
      if (i & gap) continue;
      const float upper = values[i + gap];
      values[i + gap] = values[i] - upper;
      values[i] += upper;
    }
  }
  TACHY_UNROLL for (int i = 0; i < (kWidth % 64 > 0 ? 32 : 0); ++i) {
    if (f.column(i / 16 * 16) >= kWidth / 64 * 64) values[i] *= kWidth % 64 == 16 ? 2 : 1.4142135624F;
  }
}

template <int kWidth, bool kLoadedBf16, class F>
TACHY_DEVICE void rotate(const F& f, float (&values)[F::kSize]) {
  static_assert(F::kAcross * F::kSize % 64 == 0 || F::kAcross * F::kSize >= kWidth);
  if constexpr (kLoadedBf16 && F::kRun == 16 && F::kSize == 32 && F::kAcross >= 4 && kWidth % 64 != 48) {
    rotate_by_products<kWidth>(f, values);
  } else {
    rotate_by_butterflies<kWidth>(f, values);
  }
}

}  // namespace tachy::device
