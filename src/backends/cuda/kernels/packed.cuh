// Weights in a block format, on their way to tensor cores that take bf16. A code times its scale is exact there.
//
// Pointers: 1 is the codes, of type W, and 2 their scales, one Scale for each kWeightBlock.
// Layout:   Codes, and the halves of an expanded pair, lie in the order of their columns from the lowest bits on.
#pragma once

#include "common.cuh"

namespace tachy::device {

// A scale takes in most of the difference between the codes' exponent and bf16's, which saves a multiplication for each
// pair of weights. Accumulators must be multiplied by the rest. For MX formats that leaves scales up to 2^33; a
// larger one gives infinite weights.
template <class C>
inline constexpr float kShortfall = C::kWeightBlock == 0             ? 1
                                    : kSame<typename C::Scale, e4m3> ? 0x1p8F
                                                                     : 0x1p32F;

// `kValues` neighbouring weights of one row. If `kRagged` they may lie past K, and are then zeros.
template <class C, int kValues, bool kRagged = true>
class PackedRun {
  static constexpr int kPerByte = kSame<typename C::W, e2m1> ? 2 : 1;
  static constexpr float kBias = kPerByte == 2 ? 0x1p126F : 0x1p120F;

 public:
  using Codes = Pack<u32, kValues / kPerByte / 4>;
  using Scales = Pack<typename C::Scale, ceil_div(kValues, C::kWeightBlock)>;

  PackedRun() = default;
  TACHY_DEVICE PackedRun(Codes codes, Scales scales) : codes_(codes), scales_(scales) {}

  TACHY_DEVICE PackedRun(const Args& args, int row, u32 column) : codes_{}, scales_{} {
    if (kRagged && column >= C::kK) return;
    const u8* codes = pointer<const u8>(args, 1) + row * (C::kWStride / kPerByte) + column / kPerByte;
    const u8* scales = pointer<const u8>(args, 2) + row * C::kScaleStride + column / C::kWeightBlock;
    load(codes_.at, codes);
    scales_ = *reinterpret_cast<const Scales*>(scales);
  }

  // The eight from `first` on, as pairs of bf16, and divided by `kShortfall`.
  TACHY_DEVICE Pack<u32, 4> expand(int first) const {
    const u32 scale = biased_scale(first / C::kWeightBlock);
    Pack<u32, 4> pairs;
    TACHY_UNROLL for (int i = 0; i < 4; ++i) pairs.at[i] = times(place(first / 2 + i), scale);
    return pairs;
  }

 private:
  // A warp takes only 64 bytes of a row, or fewer; memory is faster in longer pieces, and the rest is needed soon.
  static TACHY_DEVICE void load(u32 (&to)[2], const u8* from) {
    asm volatile("ld.global.L2::256B.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  }
  static TACHY_DEVICE void load(u32 (&to)[4], const u8* from) {
    asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }

  // Each nibble of `choices` takes one of the eight bytes or, from 8 on, spreads that byte's highest bit.
  static TACHY_DEVICE u32 permute(u32 low, u32 high, u32 choices) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choices));
    return low;
  }

  // Scale i times kBias / kShortfall, twice, in bf16.
  TACHY_DEVICE u32 biased_scale(int i) const {
    constexpr float kFactor = kBias / kShortfall<C>;
    if constexpr (kSame<typename C::Scale, e8m0>) {
      return min(scales_.at[i].bits + ((__float_as_uint(kFactor) >> 23) - 127), 255U) * 0x00800080;
    } else {
      return __byte_perm(__float_as_uint(widen(scales_, i) * kFactor), 0, 0x3232);
    }
  }

  static TACHY_DEVICE u32 times(u32 pair, u32 factors) {
    constexpr u32 kMinusZeros = 0x80008000;
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(kMinusZeros));
    return pair;
  }

  // A code's bits in bf16's places are its value over kBias, subnormals too: the sign goes to bit 15, and the rest to
  // bits 6-8 (e2m1) or 4-10 (e4m3).
  TACHY_DEVICE u32 place(int pair) const {
    if constexpr (kPerByte == 2) {
      const u32 word = codes_.at[pair / 4];
      const u32 nibbles = permute(word & 0x0F0F0F0F, word >> 4 & 0x0F0F0F0F, 0x8480 + pair % 4 * 0x0101);
      // The product copies each nibble to the sign's place and to the magnitude's.
      return nibbles * 0x1040 & 0x81C081C0;
    } else {
      const u32 bytes = permute(codes_.at[pair / 2], 0, 0x1404 + pair % 2 * 0x2020);
      return (bytes & 0x80008000) | (bytes >> 4 & 0x07F007F0);
    }
  }

  Codes codes_;
  Scales scales_;
};

// One thread's share of `kRows` weight rows by `kColumns`, which `kThreads` threads take to shared memory.
template <class C, int kRows, int kColumns, int kThreads>
class PackedTile {
  static constexpr int kRunsInRow = kColumns / 16;
  static constexpr int kRuns = ceil_div(kRows * kRunsInRow, kThreads);

 public:
  PackedTile() = default;

  // The tile's row j is the weights' `row_of(j)`, from column `step * kColumns` on.
  template <class RowOf>
  TACHY_DEVICE PackedTile(const Args& args, u32 thread, int step, RowOf row_of) {
    TACHY_UNROLL for (int i = 0; i < kRuns; ++i) {
      runs_[i] = {args, row_of(min(row(thread, i), kRows - 1)), step * kColumns + thread % kRunsInRow * 16};
    }
  }

  // `place(j, piece)` is where that piece of 16 bytes of row j belongs.
  template <class Place>
  TACHY_DEVICE void expand(u32 thread, Place place) const {
    TACHY_UNROLL for (int i = 0; i < 2 * kRuns; ++i) {
      if (kRows * kRunsInRow % kThreads != 0 && row(thread, i / 2) >= kRows) return;
      void* to = place(row(thread, i / 2), thread % kRunsInRow * 2 + i % 2);
      *static_cast<Pack<u32, 4>*>(to) = runs_[i / 2].expand(i % 2 * 8);
    }
  }

 private:
  static TACHY_DEVICE int row(u32 thread, int run) { return run * (kThreads / kRunsInRow) + thread / kRunsInRow; }

  PackedRun<C, 16> runs_[kRuns];
};

}  // namespace tachy::device
