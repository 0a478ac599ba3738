// What a generated program runs on. A program is a struct with
//
//   load_constants(args, fragment, twin)      may run before the previous kernel ends; a twin has the same columns
//   prefetch_constants(args, fragment)        the same, but only as far as the cache
//   load_values(args, fragment)               may not
//   prefetch_values(args, fragment)           may not either, and goes only as far as L2
//   apply(args, fragment, result0, result1)   computes and stores; `apply<true>` also loads, as it goes
//
// and each kernel gives it the Fragment that describes how its own registers map to columns. So one generator serves
// pointwise kernels, row kernels and every epilogue.
#pragma once

#include "rotation.cuh"

namespace tachy::device {

TACHY_DEVICE float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

TACHY_DEVICE float gelu_erf(float x) { return fmaf(0.5F * x, erff(0.7071067812F * x), 0.5F * x); }

TACHY_DEVICE float gelu_tanh(float x) {
  return __fdividef(x, 1 + __expf(x * (-1.5957691216F - 0.0713548163F * x * x)));
}

// One special-function instruction instead of two. Its error, 2^-11 of x, vanishes when the result is rounded to bf16.
TACHY_DEVICE float gelu_tanh_rough(float x) {
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(x * (0.7978845608F + 0.0356774081F * x * x)));
  return fmaf(0.5F * x, tanh, 0.5F * x);
}

// Off by two units in the last place at most. The exact quotient takes a call, for which live accumulators would spill.
TACHY_DEVICE float divide_rough(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Unlike fmaxf it passes NaN on, so that a fault reaches the output.
TACHY_DEVICE float maximum(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

// An angle over π, less its whole turns. The library's own way with large angles needs local memory.
TACHY_DEVICE float half_turns(float angle) {
  const double turns = angle * 0.15915494309189535;
  return 2 * static_cast<float>(turns - rint(turns));
}

TACHY_DEVICE u32 random_bits(u32 seed, u32 index) {
  u32 bits = index * 0x9E3779B1U + seed * 0x85EBCA77U;
  bits = (bits ^ (bits >> 16)) * 0x7FEB352DU;
  bits = (bits ^ (bits >> 15)) * 0x846CA68BU;
  return bits ^ (bits >> 16);
}

TACHY_DEVICE float random(float seed, u32 index) {
  return static_cast<float>(random_bits(static_cast<u32>(seed), index) >> 8) * 0x1p-23F - 1;
}

template <int N>
TACHY_DEVICE void copy(float (&to)[N], const float (&from)[N]) {
  TACHY_UNROLL for (int i = 0; i < N; ++i) to[i] = from[i];
}

enum class Reduction { sum, sum_squares, max_abs };

// `kLanes` neighbouring threads share columns [begin, end) of one row; each holds `kRuns` runs of `kRun` columns. More
// than 32 lanes reduce across a barrier of the whole block, which has only one such row or at most 256 threads. Unless
// `kRagged`, they cover the columns exactly. All lanes make every call.
//
// Value i of lane l is column begin + (i / kRun * kLanes + l) kRun + i % kRun. So a row of mma.cuh's C is a
// Fragment<2, n, 4>.
template <int kRunLength, int kRuns, int kLanes, bool kRagged>
struct Fragment {
  static constexpr int kRun = kRunLength;
  static constexpr int kSize = kRun * kRuns;
  static constexpr int kAcross = kLanes;

  int row;    // Always safe to read.
  bool live;  // Whether to write it.
  int begin;
  int end;

  TACHY_DEVICE int lane() const { return threadIdx.x % kLanes; }
  TACHY_DEVICE int column(int i) const { return begin + (i / kRun * kLanes + lane()) * kRun + i % kRun; }
  TACHY_DEVICE bool inside(int column) const { return !kRagged || column < end; }

  template <int kAlign, i64 kStride, int kRepeat, int kPeriod, class T>
  TACHY_DEVICE void load(float (&values)[kSize], const T* from, int first = 0, int count = kSize) const {
    constexpr int kStep = least(kAlign, kRun);
    TACHY_UNROLL for (int i = first; i < first + count; i += kStep) {
      const u32 at = kPeriod ? static_cast<u32>(column(i)) / kRepeat % kPeriod : column(i) / kRepeat;
      Pack<T, kStep> run{};
      if (inside(column(i))) run = *reinterpret_cast<const Pack<T, kStep>*>(from + static_cast<int>(at) * kStride);
      TACHY_UNROLL for (int j = 0; j < kStep; ++j) values[i + j] = widen(run, j);
    }
  }

  template <int kAlign, i64 kStride, int kRepeat, int kPeriod>
  TACHY_DEVICE void load(float (&values)[kSize], const e2m1* from, int first = 0, int count = kSize) const {
    constexpr int kStep = least(kAlign, kRun);
    static_assert(kStep % 2 == 0 && kStride == 1 && kRepeat == 1 && kPeriod == 0);
    TACHY_UNROLL for (int i = first; i < first + count; i += kStep) {
      Pack<e2m1, kStep / 2> run{};
      if (inside(column(i))) run = *reinterpret_cast<const decltype(run)*>(from + column(i) / 2);
      TACHY_UNROLL for (int j = 0; j < kStep; ++j) values[i + j] = from_e2m1(run.at[j / 2].bits >> j % 2 * 4);
    }
  }

  // The sum of a short row in two halves, of which the first seldom has to wait for its loads.
  template <int kCount, i64 kStride, class T>
  TACHY_DEVICE float load_terms(const T* from) const {
    constexpr int kAmong = kSummers<kCount>;
    float sum = 0;
    TACHY_UNROLL for (int first = 0; first < kCount; first += kAmong) {
      const int at = first + threadIdx.x % kAmong;
      const float term = first + kAmong <= kCount || at < kCount ? widen(from[at * kStride]) : 0;
      sum = first == 0 ? term : sum + term;
    }
    return sum;
  }

  template <int kCount>
  TACHY_DEVICE float add_terms(float sum) const {
    TACHY_UNROLL for (int gap = kSummers<kCount> / 2; gap > 0; gap /= 2) sum += __shfl_xor_sync(~0U, sum, gap);
    return sum;
  }

  // Brings into L1 what `load` will read of a dense row.
  template <class T>
  TACHY_DEVICE void prefetch(const T* from) const {
    TACHY_UNROLL for (int i = 0; i < kSize; i += 8) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(from + min(begin + i * kLanes + lane() * 8, end - 1)));
    }
  }

  // The same into L2, a sector at a time.
  template <class T>
  TACHY_DEVICE void prefetch_far(const T* from) const {
    constexpr int kSector = 32 / sizeof(T);
    TACHY_UNROLL for (int i = 0; i < kSize; i += kSector) {
      const int at = begin + i * kLanes + lane() * kSector;
      if ((i + kSector <= kSize && !kRagged) || at < end) asm volatile("prefetch.global.L2 [%0];" ::"l"(from + at));
    }
  }

  // `kIndex` tells the reductions of one program apart.
  template <Reduction kHow, int kIndex>
  TACHY_DEVICE float reduce(const float (&values)[kSize]) const {
    float total = reduce_in_warp<kHow, least(kLanes, 32)>(values, 0, kSize);
    if constexpr (kLanes > 32) {
      using Warps = Pack<float, ceil_div(kLanes, 128) * 4>;
      __shared__ Warps rows[ceil_div(256, kLanes)];
      if (threadIdx.x % 32 == 0) rows[threadIdx.x / kLanes].at[lane() / 32] = total;
      __syncthreads();
      const Warps all = rows[threadIdx.x / kLanes];
      total = all.at[0];
      TACHY_UNROLL for (int warp = 1; warp < kLanes / 32; ++warp) total = combine<kHow>(total, all.at[warp]);
    }
    return total;
  }

  // Gives each run the reduction of the short span that it lies in.
  template <Reduction kHow, int kSpan>
  TACHY_DEVICE void reduce_spans(float (&totals)[kRuns], const float (&values)[kSize]) const {
    static_assert(kSpan % kRun == 0 && least(kLanes, 32) % (kSpan / kRun) == 0);
    TACHY_UNROLL for (int run = 0; run < kRuns; ++run) totals[run] =
        reduce_in_warp<kHow, kSpan / kRun>(values, run * kRun, kRun);
  }

  // Of this thread's own values.
  TACHY_DEVICE bool exceeds(const float (&values)[kSize], float limit) const {
    float largest = 0;
    TACHY_UNROLL for (int i = 0; i < kSize; ++i) largest = fmaxf(largest, inside(column(i)) ? fabsf(values[i]) : 0);
    return live && largest > limit;
  }

  template <int kSpan, i64 kStride, class T>
  TACHY_DEVICE void store_per_span(float value, T* to) const {
    if (live && lane() == 0 && inside(begin)) to[begin / kSpan * kStride] = narrow<T>(value);
  }

  template <int kSpan, i64 kStride, class T>
  TACHY_DEVICE void store_spans(const float (&of_runs)[kRuns], T* to) const {
    if (!live || lane() % (kSpan / kRun) != 0) return;
    TACHY_UNROLL for (int at = 0; at < kSize; at += kRun) {
      if (inside(column(at))) to[static_cast<u32>(column(at)) / kSpan * kStride] = narrow<T>(of_runs[at / kRun]);
    }
  }

  template <int kAlign, i64 kStride, class T>
  TACHY_DEVICE void store(const float (&values)[kSize], T* to, bool wanted = true) const {
    // A tensor core leaves each thread pairs of columns: too few bytes of a narrow type to fill a sector.
    constexpr bool kTransposes = kRun == 2 && kLanes == 4 && kAlign >= 8 && (kConvertsPairs<T> || kSame<T, i8>);
    constexpr int kTransposed = kTransposes ? kSize / 8 * 8 : 0;
    constexpr int kStep = least(kAlign, kRun);
    wanted &= live;
    if constexpr (kTransposes) {
      TACHY_UNROLL for (int i = 0; i < kTransposed; i += 8) {
        const auto eight = transpose(values + i, T{});
        const int at = begin + i * 4 + lane() * 8;
        if (wanted && inside(at)) *reinterpret_cast<Pack<u32, 2 * sizeof(T)>*>(to + at) = eight;
      }
    }
    TACHY_UNROLL for (int i = kTransposed; i < kSize; i += kStep) {
      if (wanted && inside(column(i))) store_run<kStep>(values + i, to + column(i) * kStride);
    }
  }

  template <int kAlign, i64 kStride>
  TACHY_DEVICE void store(const float (&values)[kSize], e2m1* to, bool wanted = true) const {
    constexpr int kStep = least(kAlign, kRun);
    static_assert(kStep % 2 == 0 && kStride == 1);
    TACHY_UNROLL for (int i = 0; i < kSize; i += kStep) {
      Pack<u32, ceil_div(kStep, 8)> codes;
      TACHY_UNROLL for (int j = 0; j < kStep; j += 8) codes.at[j / 8] = to_e2m1<least(kStep, 8)>(values + i + j);
      using Run = Either<kStep == 2, u8, Either<kStep == 4, u16, decltype(codes)>>;
      if (wanted && live && inside(column(i)))
        *reinterpret_cast<Run*>(to + column(i) / 2) = reinterpret_cast<Run&>(codes);
    }
  }

 private:
  template <int kCount>
  static constexpr int kSummers = least(kLanes, kCount > 16  ? 32
                                                : kCount > 8 ? 16
                                                             : 8);

  template <Reduction kHow>
  static TACHY_DEVICE float combine(float a, float b) {
    return kHow == Reduction::max_abs ? maximum(a, b) : a + b;
  }

  template <Reduction kHow, int kAmong>
  TACHY_DEVICE float reduce_in_warp(const float (&values)[kSize], int first, int count) const {
    float total = 0;
    TACHY_UNROLL for (int i = first; i < first + count; ++i) {
      const float x = inside(column(i)) ? values[i] : 0;
      total = combine<kHow>(total, kHow == Reduction::sum ? x : kHow == Reduction::sum_squares ? x * x : fabsf(x));
    }
    if constexpr (kHow == Reduction::max_abs && kAmong == 32) {
      // Magnitudes are in the order of their bits, with NaN last.
      total = __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(total)));
    } else {
      TACHY_UNROLL for (int gap = kAmong / 2; gap > 0; gap /= 2) {
        total = combine<kHow>(total, __shfl_xor_sync(~0U, total, gap));
      }
    }
    return total;
  }

  template <class T>
  static constexpr bool kConvertsPairs = kSame<T, bf16> || kSame<T, e4m3>;

  template <int N, class T>
  static TACHY_DEVICE void store_run(const float* values, T* to) {
    if constexpr (N > 1 && kConvertsPairs<T>) {
      const auto pair = [&](int i) {
        if constexpr (kSame<T, bf16>) {
          return pair_to_bf16(values[2 * i], values[2 * i + 1]);
        } else {
          return pair_to_e4m3(values[2 * i], values[2 * i + 1]);
        }
      };
      Pack<decltype(pair(0)), N / 2> run;
      TACHY_UNROLL for (int i = 0; i < N / 2; ++i) run.at[i] = pair(i);
      *reinterpret_cast<decltype(run)*>(to) = run;
    } else if constexpr (N >= 4 && kSame<T, i8>) {
      Pack<u32, N / 4> run;
      TACHY_UNROLL for (int i = 0; i < N / 4; ++i) run.at[i] = four_to_i8(values + 4 * i);
      *reinterpret_cast<decltype(run)*>(to) = run;
    } else {
      Pack<T, N> run;
      TACHY_UNROLL for (int i = 0; i < N; ++i) run.at[i] = narrow<T>(values[i]);
      *reinterpret_cast<Pack<T, N>*>(to) = run;
    }
  }

  // The lane with bit `gap` set gives `low` for its partner's `high`.
  TACHY_DEVICE void trade(u32& low, u32& high, int gap) const {
    const bool upper = lane() & gap;
    const u32 received = __shfl_xor_sync(~0U, upper ? low : high, gap);
    low = upper ? received : low;
    high = upper ? high : received;
  }

  // Four lanes, each with one pair of four runs of eight columns, end with one whole run each.
  TACHY_DEVICE Pack<u32, 4> transpose(const float* values, bf16 /*type*/) const {
    Pack<u32, 4> pairs;
    TACHY_UNROLL for (int i = 0; i < 4; ++i) pairs.at[i] = pair_to_bf16(values[2 * i], values[2 * i + 1]);
    trade(pairs.at[0], pairs.at[1], 1);
    trade(pairs.at[2], pairs.at[3], 1);
    trade(pairs.at[0], pairs.at[2], 2);
    trade(pairs.at[1], pairs.at[3], 2);
    return pairs;
  }

  template <class T>
  TACHY_DEVICE Pack<u32, 2> transpose(const float* values, T /*type*/) const {
    constexpr u32 kLowHalves = 0x5410;
    constexpr u32 kHighHalves = 0x7632;
    const auto bytes = [](const float* four) {
      if constexpr (kSame<T, i8>) {
        return four_to_i8(four);
      } else {
        return pair_to_e4m3(four[0], four[1]) | u32{pair_to_e4m3(four[2], four[3])} << 16;
      }
    };
    u32 a = bytes(values);
    u32 b = bytes(values + 4);
    trade(a, b, 2);
    u32 even = __byte_perm(a, b, kLowHalves);
    u32 odd = __byte_perm(a, b, kHighHalves);
    trade(even, odd, 1);
    return {__byte_perm(even, odd, kLowHalves), __byte_perm(even, odd, kHighHalves)};
  }
};

// The programs of one step. Each `Part` has a `kWidth` and a `Program<Fragment>`; a matmul's also say at which rows of
// the weights their results start. Tiles of `kTile` columns are numbered through all parts, and none straddles two.
template <class Part, class... Rest>
struct Parts {
  using First = Part;
  template <int kTile>
  static constexpr int kTiles = (ceil_div(Part::kWidth, kTile) + ... + ceil_div(Rest::kWidth, kTile));
  template <int kTile>
  static constexpr bool kRagged = ((Part::kWidth % kTile != 0) || ... || (Rest::kWidth % kTile != 0));

  // Calls `body(part, the tile's first column in it)`. Tiles past the end belong to the last part.
  template <int kTile, class Body>
  static TACHY_DEVICE void visit(int tile, Body body) {
    constexpr int kOwn = ceil_div(Part::kWidth, kTile);
    if constexpr (sizeof...(Rest) > 0) {
      if (tile >= kOwn) return Parts<Rest...>::template visit<kTile>(tile - kOwn, body);
    }
    body(Part{}, tile * kTile);
  }

  // The row of the weights at which a tile's result 0 or 1 starts.
  template <int kTile>
  static TACHY_DEVICE int weight_row(int tile, int result) {
    int row = 0;
    visit<kTile>(tile, [&](auto part, int begin) { row = begin + (result == 0 ? part.kFirstRow : part.kSecondRow); });
    return row;
  }
};

}  // namespace tachy::device
