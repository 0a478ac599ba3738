// Attention on the ordinary float32 units, for any type and head size: the fp32 yardstick. A warp takes one query and
// walks the keys, its lanes across the head.
#pragma once

#include "attention.cuh"

namespace tachy::device {

template <class C, class P>
TACHY_DEVICE void attention_f32(const Args& args) {
  using F = Fragment<2, ceil_div(C::kDim, 64), 32, true>;
  let_next_start(args);
  wait_for_previous(args);
  const Head<C> head{args};
  const int i = blockIdx.x * (C::kThreads / 32) + threadIdx.x / 32;
  if (i >= head.queries) return;

  const F columns{0, true, 0, C::kDim};
  float query[F::kSize];
  columns.template load<1, 1, 1, 0>(query, head.query(i));
  float result[F::kSize] = {};
  float largest = kNoScore;
  float total = 0;
  for (int j = head.first_seen(i); j < head.end_seen(i); ++j) {
    float key[F::kSize];
    float value[F::kSize];
    if constexpr (Head<C>::kCoded) {
      TACHY_UNROLL for (int d = 0; d < F::kSize; d += 2) {
        head.template decode<false, 2>(key + d, j, columns.column(d) % C::kDim);
        head.template decode<true, 2>(value + d, j, columns.column(d) % C::kDim);
      }
    } else {
      columns.template load<1, 1, 1, 0>(key, head.key(j));
      columns.template load<1, 1, 1, 0>(value, head.value(j));
    }
    TACHY_UNROLL for (int d = 0; d < F::kSize; ++d) key[d] *= query[d];
    const float score = head.adjusted(columns.template reduce<Reduction::sum, 0>(key), i, j) * C::kScaleLog2;
    const float decay = exp2f(largest - fmaxf(largest, score));
    largest = fmaxf(largest, score);
    const float weight = exp2f(score - largest);
    total = total * decay + weight;
    TACHY_UNROLL for (int d = 0; d < F::kSize; ++d) result[d] = result[d] * decay + weight * value[d];
  }
  TACHY_UNROLL for (float& x : result) x /= total;
  head.template finish<P, F>(i, result);
}

}  // namespace tachy::device
