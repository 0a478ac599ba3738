// The tensor core and copy instructions that every GPU from sm_80 on has.
//
// Register layouts. Lane l is place q = l % 4 of quad r = l / 4, and holds:
//
//   Register  Fragment          Row                 Part of it
//   a[i]      A [16, 32 bytes]  r + 8 (i % 2)       4 bytes from 16 (i / 2) + 4 q
//   b0, b1    B [8, 32 bytes]   r                   4 bytes from 4 q, and from 16 + 4 q
//   acc[i]    C [16, 8 n]       r + 8 (i / 2 % 2)   column 8 (i / 4) + 2 q + i % 2
//
// One `mma` has n = 1; a wider C is their results side by side. Eight accumulators, as pairs of bf16, are an A.
// A and B may permute K in any way, if both do.
#pragma once

#include "common.cuh"

namespace tachy::device {

// Hopper, B200 and Thor have FP8 only in other instructions. The compiler's stand-in for this one takes so many
// registers that it spills.
inline constexpr bool kHasFp8Mma = __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200;

struct f16;

// A pair of e4m3, exactly.
TACHY_DEVICE u32 to_f16(u16 pair) {
  u32 wide;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"(pair));
  return wide;
}

// C += A B^T.
template <class T>
TACHY_DEVICE void mma(AccOf<T> (&acc)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define TACHY_MMA(shape_and_types, sum)                                                                      \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(acc[0]), sum(acc[1]), sum(acc[2]), sum(acc[3])                                                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, i8>) {
    TACHY_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (kSame<T, f16>) {
    TACHY_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<T, e4m3> && kHasFp8Mma) {
    TACHY_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (kSame<T, e4m3>) {
    // Both operands permute K, and calls with the same operand share its conversion.
    TACHY_UNROLL for (int half = 0; half < 2; ++half) {
      const u32 b = half == 0 ? b0 : b1;
      const u32 upper = a[2 * half];
      const u32 lower = a[2 * half + 1];
      mma<f16>(acc, {to_f16(upper), to_f16(lower), to_f16(upper >> 16), to_f16(lower >> 16)}, to_f16(b),
               to_f16(b >> 16));
    }
  } else {
    TACHY_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  }
#undef TACHY_MMA
}

// Four matrices of 8 rows by 16 bytes. Lane l names row l % 8 of matrix l / 8; to[i] gets 4 bytes from 4 q of row r
// of matrix i.
TACHY_DEVICE void load_matrices(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

// Here to[i] gets the 16-bit column r of rows 2 q and 2 q + 1.
TACHY_DEVICE void load_matrices_transposed(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

// N words of shared memory, from an address that is a multiple of their size.
template <int N>
TACHY_DEVICE Pack<u32, N> load_shared(u32 address) {
  return *static_cast<const Pack<u32, N>*>(__cvta_shared_to_generic(address));
}

// How a copy uses L2. None gives it a replacement policy: from sm_90 on, NVRTC before 13.4 can miscompile that form.
enum class Fetch {
  as_asked,
  ahead,  // It also brings in the rest of the 256 bytes around it, since memory is faster in long pieces.
};

// Starts copying 4, 8 or 16 bytes to shared memory. Unless `real` it writes zeros, and `from` may point anywhere.
template <Fetch kFetch = Fetch::as_asked, int kBytes = 16>
TACHY_DEVICE void copy_async(u32 to, const void* from, bool real) {
#define TACHY_COPY(form)                                                                      \
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async." form " [%0], [%1], %3, p; }" \
               :                                                                              \
               : "r"(to), "l"(from), "r"(u32{real}), "n"(kBytes)                              \
               : "memory")
  if constexpr (kBytes < 16) {
    TACHY_COPY("ca.shared.global.L2::128B");  // Only whole pieces of 16 bytes can pass L1 by.
  } else if constexpr (kFetch == Fetch::ahead) {
    TACHY_COPY("cg.shared.global.L2::256B");
  } else {
    TACHY_COPY("cg.shared.global");
  }
#undef TACHY_COPY
}

TACHY_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kStillRunning>
TACHY_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillRunning) : "memory");
}

}  // namespace tachy::device
