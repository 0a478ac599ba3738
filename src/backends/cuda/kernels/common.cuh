// What every kernel needs: element types, and the ordering between neighbouring kernels.
#pragma once

#include "args.cuh"

#define TACHY_DEVICE __device__ __forceinline__
#define TACHY_UNROLL _Pragma("unroll")

namespace tachy::device {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using f32 = float;
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
struct e8m0 {
  u8 bits;
};
// A pair of them.
struct e2m1 {
  u8 bits;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Either = typename Choice<kFirst, A, B>::Type;

template <bool kFirst, class A, class B>
TACHY_DEVICE Either<kFirst, A, B>& either(A& a, B& b) {
  if constexpr (kFirst) {
    return a;
  } else {
    return b;
  }
}

// The type of tensor cores' accumulators for operands of T.
template <class T>
using AccOf = Either<kSame<T, i8>, i32, f32>;

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int least(int a, int b) { return a < b ? a : b; }

// N elements that move in as few instructions as can be.
template <class T, int N>
struct alignas(least(16, N * sizeof(T))) Pack {
  T at[N];
};

TACHY_DEVICE float widen(f32 x) { return x; }
TACHY_DEVICE float widen(i32 x) { return static_cast<float>(x); }
TACHY_DEVICE float widen(u8 x) { return x; }
TACHY_DEVICE float widen(i8 x) { return x; }
TACHY_DEVICE float widen(e8m0 x) { return __uint_as_float(u32{x.bits} << 23 | u32{x.bits % 255 == 0} << 22); }
TACHY_DEVICE float widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }

TACHY_DEVICE u32 pair_to_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// These two instructions exist from sm_89 on; the host refuses FP8 before it.
TACHY_DEVICE u16 pair_to_e4m3(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

TACHY_DEVICE float2 widen_e4m3_pair(u16 pair) {
  float2 wide;
  asm("{ .reg .b32 pair; .reg .b16 low, high;\n"
      "cvt.rn.f16x2.e4m3x2 pair, %2; mov.b32 {low, high}, pair; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(wide.x), "=f"(wide.y)
      : "h"(pair));
  return wide;
}

TACHY_DEVICE float widen(e4m3 x) { return widen_e4m3_pair(x.bits).x; }

// Element i of a run.
template <class T, int N>
TACHY_DEVICE float widen(const Pack<T, N>& run, int i) {
  if constexpr (kSame<T, e4m3> && N > 1) {
    const float2 pair = widen_e4m3_pair(reinterpret_cast<const u16*>(&run)[i / 2]);
    return i % 2 == 0 ? pair.x : pair.y;
  } else if constexpr (kSame<T, bf16> && N > 1) {
    const u32 pair = reinterpret_cast<const u32*>(&run)[i / 2];
    return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
  } else {
    return widen(run.at[i]);
  }
}

// These as in quant/formats.cpp. Only Blackwell has instructions for them.
TACHY_DEVICE u32 size_to_e2m1(float x) {
  // A code is the least of three lines, rounded: 2|x|, |x| + 2, and |x| / 2 + 4, which stops at 7 and is 0 for NaN.
  // Subnormal results round to whole codes, and spare the integer units, which would limit a quantiser.
  constexpr float kOne = 0x1p-149F;
  constexpr float kFourSevenths = 0x1.249248p-1F;  // Rounded down, so that 5 is the last size with the code 6.
  const float last = __saturatef(fmaf(fabsf(x), 1.0F / 14, kFourSevenths)) * (7 * kOne);
  const auto line = [&](float slope, float start) {
    return __float_as_int(fmaf(fabsf(x), slope * kOne, start * kOne));
  };
  return min(min(line(2, 0), line(1, 2)), __float_as_int(last));
}

// Up to eight codes, the first in the lowest bits.
template <int N>
TACHY_DEVICE u32 to_e2m1(const float* values) {
  const auto at = [&](int i) { return i < N ? values[i] : 0; };
  u32 sizes = 0;
  TACHY_UNROLL for (int i = N - 1; i >= 0; --i) sizes = sizes * 16 + size_to_e2m1(values[i]);
  // A byte with the sign of every second value. Converting gathers two at once, and takes a NaN's sign away.
  const auto tops = [&](int i) {
    return __byte_perm(pair_to_bf16(at(i), at(i + 2)), pair_to_bf16(at(i + 4), at(i + 6)), 0x7531);
  };
  return sizes | (tops(0) >> 4 & 0x08080808) | (tops(1) & 0x80808080);
}

TACHY_DEVICE u32 to_e2m1(float x) { return to_e2m1<1>(&x); }

// The bits of a float that is 2^126 times too small.
TACHY_DEVICE float from_e2m1(u32 bits) { return __uint_as_float((bits & 8) << 28 | (bits & 7) << 22) * 0x1p126F; }

TACHY_DEVICE u8 to_e8m0(float x) {
  const float size = fminf(fabsf(x), 0x1p127F);
  return x != x ? 255 : size <= 0x1p-127F ? 0 : (__float_as_uint(size) + 0x7FFFFF) >> 23;
}

template <class T>
TACHY_DEVICE T narrow(float x) {
  if constexpr (kSame<T, bf16>) {
    return {static_cast<u16>(pair_to_bf16(x, 0))};
  } else if constexpr (kSame<T, e4m3>) {
    return {static_cast<u8>(pair_to_e4m3(x, 0))};
  } else if constexpr (kSame<T, e8m0>) {
    return {to_e8m0(x)};
  } else if constexpr (kSame<T, i8>) {
    return static_cast<i8>(max(-127, min(__float2int_rn(x), 127)));
  } else {
    return static_cast<T>(x);
  }
}

// As `narrow<i8>`, the first in the lowest byte.
TACHY_DEVICE u32 four_to_i8(const float* values) {
  const auto code = [&](int i) { return max(__float2int_rn(values[i]), -127); };
  u32 codes;
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(codes) : "r"(code(3)), "r"(code(2)));
  asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(codes) : "r"(code(1)), "r"(code(0)));
  return codes;
}

template <class T>
TACHY_DEVICE T* pointer(const Args& args, int index) {
  T* address = static_cast<T*>(args.pointers[index]);
  __builtin_assume(__isGlobal(address));
  return address;
}

// Makes the compiler work out an address here, instead of where it is used, which may be after a wait.
template <class T>
TACHY_DEVICE T* settled(T* address) {
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

TACHY_DEVICE int count(const Rows& rows, int sequence = 0) {
  return rows.counts ? max(0, min(rows.bound, rows.base + rows.counts[sequence])) : rows.bound;
}

TACHY_DEVICE float minus_infinity() { return __uint_as_float(0xFF800000); }

TACHY_DEVICE u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

TACHY_DEVICE u32 shared_address(const void* address) { return static_cast<u32>(__cvta_generic_to_shared(address)); }

// Unlike `threadIdx.x / 32`, the compiler knows this to be the same across a warp.
TACHY_DEVICE int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

// Spins until `holds()`, but never hangs: it sets the error word and falls through, and once that is set every other
// long wait soon does too. A trap would cost the callers registers.
template <class Condition>
TACHY_DEVICE void wait_until(const Args& args, Condition holds) {
  constexpr u32 kTriesPerLook = 256;
  u32 start = 0;
  for (u32 tries = 1; !holds(); ++tries) {
    if (tries % kTriesPerLook != 0) continue;
    const auto now_us = static_cast<u32>(now_ns() >> 10);
    if (tries == kTriesPerLook) start = now_us;
    volatile u32* timed_out = args.timed_out;
    if (now_us - start > args.patience_us) *timed_out = 1;
    if (now_us - start > 100 && *timed_out) return;
  }
}

// With dependent launch a kernel starts while those before it still run. Until `wait_for_previous` it may read only
// constants, inputs, and what its Launch lists as early reads, and it may write no global memory. Some thread of every
// kernel must wait, so that the end of one kernel implies the end of all before it.
TACHY_DEVICE void let_next_start(const Args& args) {
#if __CUDA_ARCH__ >= 900
  if (!args.holds_next) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

TACHY_DEVICE void wait_for_previous(const Args& args) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (args.holds_next) asm volatile("griddepcontrol.launch_dependents;");
#endif
  if (args.stamp && (blockIdx.x | blockIdx.y | threadIdx.x) == 0) *args.stamp = now_ns();
}

}  // namespace tachy::device
