// The softmax of a lane's two rows of mma.cuh's C, whose scores come one tile of keys at a time.
#pragma once

#include "attention.cuh"

namespace tachy::device {

template <class C>
struct OnlineSoftmax {
  float largest[2] = {kNoScore, kNoScore};  // Scaled.
  float total[2] = {};                      // Over this lane's columns.
  float decay[2];                           // What the last tile leaves of earlier weights.

  // Hides all but the first `keys` columns.
  template <int kScores>
  static TACHY_DEVICE void mask(float (&scores)[kScores], int keys) {
    if (keys >= 2 * kScores) return;
    TACHY_UNROLL for (int i = 0; i < kScores; ++i) {
      if (i / 4 * 8 + static_cast<int>(threadIdx.x % 4 * 2) + i % 2 >= keys) scores[i] = minus_infinity();
    }
  }

  // Turns raw scores, of which the first `keys` columns are real, into weights.
  template <int kScores>
  TACHY_DEVICE void weigh(float (&scores)[kScores], int keys = 2 * kScores) {
    mask(scores, keys);
    TACHY_UNROLL for (int row = 0; row < 2; ++row) {
      float top = minus_infinity();
      TACHY_UNROLL for (int i = 2 * row; i < kScores; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      top = fmaxf(largest[row], row_max(top) * C::kScaleLog2);
      decay[row] = exp2_rough(largest[row] - top);
      largest[row] = top;
      total[row] *= decay[row];
      TACHY_UNROLL for (int i = 0; i < kScores / 2; ++i) {
        float& score = scores[i / 2 * 4 + 2 * row + i % 2];
        score = exp2_rough(score * C::kScaleLog2 - top);
        total[row] += score;
      }
    }
  }

  // Weighs masked scores against the largest of earlier tiles, which spares looking for a new one and rescaling. Floats
  // are as exact above 1 as below it. If any of the warp's weights come near overflow, it fails and counts none.
  template <int kScores>
  TACHY_DEVICE bool try_weigh(u32 (&weights)[kScores / 8][4], const float (&scores)[kScores]) {
    constexpr float kLimit = 0x1p16F;
    float added[2] = {};
    TACHY_UNROLL for (int pair = 0; pair < kScores / 2; ++pair) {
      const float first = exp2_rough(scores[2 * pair] * C::kScaleLog2 - largest[pair % 2]);
      const float second = exp2_rough(scores[2 * pair + 1] * C::kScaleLog2 - largest[pair % 2]);
      added[pair % 2] += first + second;
      weights[pair / 4][pair % 4] = pair_to_bf16(first, second);
    }
    if (__any_sync(~0U, fmaxf(added[0], added[1]) > kLimit)) return false;
    total[0] += added[0];
    total[1] += added[1];
    return true;
  }

  // Readies the accumulators for those weights.
  template <int kAcc>
  TACHY_DEVICE void rescale(float (&acc)[kAcc]) const {
    TACHY_UNROLL for (int i = 0; i < kAcc; ++i) acc[i] *= decay[i / 2 % 2];
  }

  // Runs the epilogue on the rows, which are query `first` and the eighth after it.
  template <class P, int kAcc>
  TACHY_DEVICE void finish(const Head<C>& head, int first, const float (&acc)[kAcc]) const {
    using F = Fragment<2, C::kDim / 8, 4, false>;
    TACHY_UNROLL for (int row = 0; row < 2; ++row) {
      const float share = __fdividef(1, row_sum(total[row]));
      float result[F::kSize];
      TACHY_UNROLL for (int i = 0; i < F::kSize; ++i) result[i] = acc[i / 2 * 4 + 2 * row + i % 2] * share;
      head.template finish<P, F>(first + 8 * row, result);
    }
  }
};

// Sixteen keys' weights, as the next product's A.
TACHY_DEVICE void pack_weights(u32 (&operand)[4], const float* weights) {
  TACHY_UNROLL for (int i = 0; i < 4; ++i) operand[i] = pair_to_bf16(weights[2 * i], weights[2 * i + 1]);
}

}  // namespace tachy::device
