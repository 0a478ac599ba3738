// Draws from a row of logits, in one block of 1,024 threads and without sorting.
//
// Method: A column's key is its distance from the largest logit, in 30 bits. Top-k and top-p each find the last key to
//         keep, ten bits a pass, in histograms of integers, whose sums no order changes. Of the columns that are left,
//         the one that is largest with Gumbel noise is a fair draw.
// Bound:  One multiprocessor's way to L2, so the row is read twice if it can be. Top-k among the threads' best columns
//         bounds the last key; then few columns are left, and each thread holds one. Too many are read in every pass.
#pragma once

#include "fragment.cuh"

namespace tachy::device {

template <class C>
class Sample {
  static constexpr u32 kKeys = 1 << 30;
  static constexpr float kKeyUnit = C::kRange / kKeys;

  struct Best {
    float score = minus_infinity();
    int column = -1;

    TACHY_DEVICE void consider(Best other) {
      if (other.score > score || (other.score == score && u32(other.column) < u32(column))) *this = other;
    }
  };

  struct Held {
    int column;
    u32 key;
  };

 public:
  TACHY_DEVICE explicit Sample(const Args& args) : args_(args) {}

  TACHY_DEVICE int run() {
    const float* settings = pointer<const float>(args_, 1);
    Best own;
    bool has_nan = false;
    for_own([&](int column, float x) {
      has_nan |= x != x;
      if (x > own.score) own = {x, column};
    });
    const Best best = of_block(own);
    if (__syncthreads_or(has_nan) || isinf(best.score)) return -1;
    if (settings[0] == 0) return best.column;

    largest_ = best.score;
    keys_per_logit_ = fminf(1 / (settings[0] * kKeyUnit), 1e38F);
    held_ = {own.column, key_of(own.score)};
    const auto most = static_cast<u64>(settings[1]);
    const auto keep_most = [&] { cut([](u32) { return u64{1}; }, [&](u64) { return most; }); };
    if (most > 0 && __syncthreads_count(held_.key <= last_) >= most) keep_most();
    deal();
    if (most > 0) keep_most();
    if (settings[2] < 1) {
      cut([](u32 key) { return static_cast<u64>(__expf(key * -kKeyUnit) * 0x1p40F); },
          [&](u64 total) { return static_cast<u64>(ceil(double{settings[2]} * total)); });
    }
    Best drawn;
    const u32 seed = *pointer<const u32>(args_, 2);
    for_keys(0, last_, [&](int column, u32 key) {
      const float uniform = (static_cast<float>(random_bits(seed, column)) + 0.5F) * 0x1p-32F;
      drawn.consider({key * -kKeyUnit - __logf(-log1pf(-uniform)), column});
    });
    return of_block(drawn).column;
  }

 private:
  template <class Body>
  TACHY_DEVICE void for_own(Body body) const {
    constexpr int kAtOnce = 16;
    for (int first = threadIdx.x; first < C::kColumns; first += kAtOnce * C::kThreads) {
      float logits[kAtOnce];
      TACHY_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        const int column = first + i * C::kThreads;
        logits[i] = column < C::kColumns ? pointer<const float>(args_, 0)[column] : minus_infinity();
      }
      TACHY_UNROLL for (int i = 0; i < kAtOnce; ++i) body(first + i * C::kThreads, logits[i]);
    }
  }

  // kKeys or more, if it is out of range.
  TACHY_DEVICE u32 key_of(float x) const { return __float2uint_rz((largest_ - x) * keys_per_logit_); }

  template <class Body>
  TACHY_DEVICE void for_keys(u32 first, u32 last, Body body) const {
    const auto visit = [&](int column, u32 key) {
      if (key - first <= last - first) body(column, key);
    };
    if (held_.key > last) return;
    if (only_held_) return visit(held_.column, held_.key);
    for_own([&](int column, float x) { visit(column, key_of(x)); });
  }

  // Hands the columns that are left out to the threads, in any order, unless they are too many.
  TACHY_DEVICE void deal() {
    __shared__ Held left[C::kThreads];
    __shared__ u32 count;
    left[threadIdx.x] = {-1, kKeys};
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    only_held_ = false;
    for_keys(0, last_, [&](int column, u32 key) {
      if (const u32 place = atomicAdd(&count, 1); place < C::kThreads) left[place] = {column, key};
    });
    __syncthreads();
    only_held_ = count <= C::kThreads;
    if (only_held_) held_ = left[threadIdx.x];
  }

  static TACHY_DEVICE Best of_block(Best own) {
    __shared__ float scores[32];
    __shared__ int columns[32];
    const auto across_warp = [&] {
      TACHY_UNROLL for (int gap = 16; gap > 0; gap /= 2) {
        own.consider({__shfl_xor_sync(~0U, own.score, gap), __shfl_xor_sync(~0U, own.column, gap)});
      }
    };
    across_warp();
    if (threadIdx.x % 32 == 0) {
      scores[threadIdx.x / 32] = own.score;
      columns[threadIdx.x / 32] = own.column;
    }
    __syncthreads();
    own = {scores[threadIdx.x % 32], columns[threadIdx.x % 32]};
    across_warp();
    return own;
  }

  // Lowers `last_` to the first key at which the weights so far reach `wanted(all weights)`.
  template <class Weight, class Wanted>
  TACHY_DEVICE void cut(Weight weight, Wanted wanted) {
    __shared__ u64 bins[C::kThreads];
    __shared__ u64 warps[32];
    __shared__ u32 found;
    __shared__ u64 still_needed;
    u32 first = 0;
    u64 needed = 0;
    for (int shift = 20; shift >= 0; shift -= 10) {
      bins[threadIdx.x] = 0;
      __syncthreads();
      for_keys(first, last_, [&](int, u32 key) { atomicAdd(&bins[(key - first) >> shift], weight(key)); });
      __syncthreads();
      const u64 own = bins[threadIdx.x];
      u64 through = own;
      TACHY_UNROLL for (int gap = 1; gap < 32; gap *= 2) {
        const u64 below = __shfl_up_sync(~0U, through, gap);
        if (threadIdx.x % 32 >= gap) through += below;
      }
      if (threadIdx.x % 32 == 31) warps[threadIdx.x / 32] = through;
      __syncthreads();
      u64 total = 0;
      for (int warp = 0; warp < 32; ++warp) {
        total += warps[warp];
        if (warp < threadIdx.x / 32) through += warps[warp];
      }
      if (shift == 20) needed = max(min(wanted(total), total), u64{1});
      if (through - own < needed && needed <= through) {
        found = threadIdx.x;
        still_needed = needed - (through - own);
      }
      __syncthreads();
      first += found << shift;
      last_ = min(last_, first + (1U << shift) - 1);
      needed = still_needed;
    }
  }

  const Args& args_;
  float largest_ = 0;
  float keys_per_logit_ = 0;
  Held held_{};  // This thread's best column, or the one that it was dealt.
  bool only_held_ = true;
  u32 last_ = kKeys - 1;
};

template <class C>
TACHY_DEVICE void sample(const Args& args) {
  let_next_start(args);
  wait_for_previous(args);
  const int column = Sample<C>(args).run();
  if (threadIdx.x == 0) *pointer<int>(args, 3) = column;
}

}  // namespace tachy::device
