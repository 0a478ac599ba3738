// What the attention kernels share: where a block's queries, keys and values are.
//
// Pointers: queries, then the keys and values of two segments. A Head is one key head of one sequence. The query
// heads that share it count as rows of one attention, token by token, and the segments' true rows as one list.
//
// If kWindow, attention is causal: key j is position j, in a ring of kCapacity, and the first segment's count is the
// first query's position. If kKeyBits, the rings are coded, and the second segment's pointers are their codebooks.
// If kTriangular, a query sees the second segment only up to its own row.
//
// Kernels scale a product last, so a cap and a bias come divided by the scale: the cap as kCap, and the bias, which is
// the second segment's first pointer, times kBiasScale. Either constant is 0 without them.
#pragma once

#include "fragment.cuh"

namespace tachy::device {

// Stands for the largest score before any is seen. Being finite, it keeps an empty set of keys from making NaN.
inline constexpr float kNoScore = -1e30F;

TACHY_DEVICE float exp2_rough(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Across a quad, which shares a row of mma.cuh's C.
TACHY_DEVICE float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(~0U, x, 1));
  return fmaxf(x, __shfl_xor_sync(~0U, x, 2));
}

TACHY_DEVICE float row_sum(float x) {
  x += __shfl_xor_sync(~0U, x, 1);
  return x + __shfl_xor_sync(~0U, x, 2);
}

template <class C>
struct Head {
  using T = typename C::T;
  static constexpr bool kCoded = C::kKeyBits > 0;
  static constexpr bool kCausal = C::kWindow > 0 || C::kTriangular;
  using Cached = Either<kCoded, u8, T>;
  static constexpr int kKeyWidth = kCoded ? 4 + C::kDim * C::kKeyBits / 8 : C::kDim;
  static constexpr int kValueWidth = kCoded ? 4 + C::kDim * C::kValueBits / 8 : C::kDim;

  const Args& args;
  u32 number = blockIdx.y;  // Through all sequences' key heads.
  int sequence = number / C::kKeyHeads;
  int key_head = number % C::kKeyHeads;
  int queries = count(args.rows[0], sequence) * C::kGroup;
  int first_keys = count(args.rows[1], sequence);
  int keys = first_keys + (C::kWindow > 0 ? queries / C::kGroup : C::kSegments > 1 ? count(args.rows[2], sequence) : 0);

  // Query i sees the keys from `first_seen` up to `end_seen`.
  TACHY_DEVICE int end_seen(int i) const { return kCausal ? first_keys + i / C::kGroup + 1 : keys; }
  TACHY_DEVICE int first_seen(int i) const { return C::kWindow > 0 ? max(0, end_seen(i) - C::kWindow) : 0; }

  // Indices past the end give the last one's address.
  TACHY_DEVICE const T* query(int i) const {
    i = min(i, queries - 1);
    return pointer<const T>(args, 0) + sequence * C::kQueryBatchStride + i / C::kGroup * C::kQueryStride + column(i);
  }

  TACHY_DEVICE const Cached* key(int j) const {
    return row(j, 1, kKeyWidth, {C::kKeyBatchStride0, C::kKeyStride0}, {C::kKeyBatchStride1, C::kKeyStride1});
  }

  TACHY_DEVICE const Cached* value(int j) const {
    return row(j, 2, kValueWidth, {C::kValueBatchStride0, C::kValueStride0}, {C::kValueBatchStride1, C::kValueStride1});
  }

  // Query i's product with key j, capped and biased.
  TACHY_DEVICE float adjusted(float product, int i, int j) const {
    if constexpr (C::kCap > 0) product = C::kCap * tanhf(product * (1 / C::kCap));
    if constexpr (C::kBiasScale > 0) {
      i = min(i, queries - 1);
      const float* bias = pointer<const float>(args, 3) + sequence * C::kBiasBatchStride +
                          query_head(i) * C::kBiasHeadStride + i / C::kGroup * C::kBiasStride;
      product = fmaf(bias[min(j, keys - 1)], C::kBiasScale, product);
    }
    return product;
  }

  // Up to eight columns of a coded key, or value, from a multiple of N on.
  template <bool kOfValue, int N>
  TACHY_DEVICE void decode(float* to, int j, int column) const {
    constexpr int kBits = kOfValue ? C::kValueBits : C::kKeyBits;
    const auto* words = reinterpret_cast<const u32*>(kOfValue ? value(j) : key(j));
    const u32 bit = 32 + column * kBits;
    const u32 codes = __funnelshift_r(words[bit / 32], words[(bit + (32 % kBits ? N * kBits - 1 : 0)) / 32], bit);
    const float* codebook = pointer<const float>(args, kOfValue ? 4 : 3);
    TACHY_UNROLL for (int i = 0; i < N; ++i) {
      to[i] = __uint_as_float(words[0]) * __ldg(codebook + (codes >> i * kBits) % (1 << kBits));
    }
  }

  // Runs the epilogue on query i's result.
  template <class P, class F>
  TACHY_DEVICE void finish(int i, const float (&result)[F::kSize]) const {
    const int safe = min(i, queries - 1);
    const F fragment{sequence * args.rows[0].bound + safe / C::kGroup, i < queries, column(safe),
                     column(safe) + C::kDim};
    typename P::First::template Program<F> program;
    program.template apply<true>(args, fragment, result, result);
  }

 private:
  struct Strides {
    i64 batch;
    i64 row;
  };

  TACHY_DEVICE int query_head(int i) const { return key_head * C::kGroup + i % C::kGroup; }
  TACHY_DEVICE int column(int i) const { return query_head(i) * C::kDim; }

  TACHY_DEVICE const Cached* row(int j, int index, int width, Strides first, Strides second) const {
    j = max(0, min(j, keys - 1));
    if (C::kWindow > 0) j = static_cast<u32>(j) % C::kCapacity;
    if (C::kSegments > 1 && j >= first_keys) {
      return pointer<const Cached>(args, index + 2) + sequence * second.batch + (j - first_keys) * second.row +
             key_head * width;
    }
    return pointer<const Cached>(args, index) + sequence * first.batch + j * first.row + key_head * width;
  }
};

// What a block that saw some of query i's keys leaves for join_splits.cuh, at pointer 5: its weighted sum of values,
// then its largest score and the sum of its weights.
template <class C>
TACHY_DEVICE float* partial_result(const Args& args, int i, int split) {
  const i64 query = i64{blockIdx.y} * args.rows[0].bound * C::kGroup + i;
  return pointer<float>(args, 5) + (query * C::kSplits + split) * (C::kDim + 4);
}

}  // namespace tachy::device
