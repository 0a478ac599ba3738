// Adds up what the kSplits blocks of attention_mma.cuh left for a query, in a fixed order, and runs the epilogue.
//
// Method: A block takes one query, and each thread two columns.
// Bound:  The latency of its loads, so none depends on another.
#pragma once

#include "attention.cuh"

namespace tachy::device {

template <class C, class P>
TACHY_DEVICE void join_splits(const Args& args) {
  constexpr int kAtOnce = least(C::kSplits, 16);
  using F = Fragment<2, 1, C::kThreads, 2 * C::kThreads != C::kDim>;
  let_next_start(args);
  const Head<C> head{args};
  wait_for_previous(args);
  if (blockIdx.x >= head.queries) return;

  float result[2] = {};
  float largest = kNoScore;
  float total = 0;
  TACHY_UNROLL for (int first = 0; first < C::kSplits; first += kAtOnce) {
    float2 sums[kAtOnce];
    float2 softmax[kAtOnce];
    float top = largest;
    TACHY_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const auto* partial = reinterpret_cast<const float2*>(partial_result<C>(args, blockIdx.x, first + i));
      sums[i] = partial[min(threadIdx.x, C::kDim / 2)];
      softmax[i] = partial[C::kDim / 2];
      top = fmaxf(top, softmax[i].x);
    }
    const float decay = exp2_rough(largest - top);
    largest = top;
    total *= decay;
    TACHY_UNROLL for (float& x : result) x *= decay;
    TACHY_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      const float weight = exp2_rough(softmax[i].x - top);
      total += weight * softmax[i].y;
      result[0] += weight * sums[i].x;
      result[1] += weight * sums[i].y;
    }
  }
  TACHY_UNROLL for (float& x : result) x = __fdividef(x, total);
  head.template finish<P, F>(blockIdx.x, result);
}

}  // namespace tachy::device
