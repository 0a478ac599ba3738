// What the attention kernels share: where a block's queries, keys and values are.
//
// Pointers: queries, then the keys and values of two segments. Block row y takes one key head of one sequence. The
// query heads that share it count as rows of one attention, token by token, and the segments' true rows as one list.
#pragma once

#include "fragment.cuh"

namespace tachy::device {

// Stands for the largest score before any is seen. Being finite, it keeps an empty set of keys from making NaN.
inline constexpr float kNoScore = -1e30F;

TACHY_DEVICE float exp2_rough(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Across the four lanes that share a row of a tensor core's result.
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

  const Args& args;
  int sequence = blockIdx.y / C::kKeyHeads;
  int key_head = blockIdx.y % C::kKeyHeads;
  int queries = count(args.rows[0], sequence) * C::kGroup;
  int first_keys = count(args.rows[1], sequence);
  int keys = first_keys + (C::kSegments > 1 ? count(args.rows[2], sequence) : 0);

  // Indices past the end give the last one's address.
  TACHY_DEVICE const T* query(int i) const {
    i = min(i, queries - 1);
    return pointer<const T>(args, 0) + sequence * C::kQueryBatchStride + i / C::kGroup * C::kQueryStride + column(i);
  }

  TACHY_DEVICE const T* key(int j) const {
    return row(j, 1, {C::kKeyBatchStride0, C::kKeyStride0}, {C::kKeyBatchStride1, C::kKeyStride1});
  }

  TACHY_DEVICE const T* value(int j) const {
    return row(j, 2, {C::kValueBatchStride0, C::kValueStride0}, {C::kValueBatchStride1, C::kValueStride1});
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

  TACHY_DEVICE int column(int i) const { return (key_head * C::kGroup + i % C::kGroup) * C::kDim; }

  TACHY_DEVICE const T* row(int j, int index, Strides first, Strides second) const {
    j = max(0, min(j, keys - 1));
    if (C::kSegments > 1 && j >= first_keys) {
      return pointer<const T>(args, index + 2) + sequence * second.batch + (j - first_keys) * second.row +
             key_head * C::kDim;
    }
    return pointer<const T>(args, index) + sequence * first.batch + j * first.row + key_head * C::kDim;
  }
};

}  // namespace tachy::device
