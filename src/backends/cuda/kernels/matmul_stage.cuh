// One stage of matmul_mma.cuh's ring: a step of K, for a tile's rows of x and of the weights, with any scales.
//
// Pointers: x, w, x's scales if kBlock or w's if kWeightBlock.
#pragma once

#include "row_tile.cuh"
#include "shared_tile.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulStage {
 public:
  static constexpr int kWeightRows = C::kOutputs * C::kResults;
  static constexpr bool kPacked = C::kWeightBlock > 0;
  // The bytes of x for one byte of w.
  static constexpr int kPacking = !kPacked ? 1 : kSame<typename C::W, e2m1> ? 4 : 2;
  static constexpr int kKBytes = C::kK * sizeof(typename C::X);  // Of one tap.
  static constexpr int kTapSteps = ceil_div(kKBytes, C::kStepBytes);

  // In this order: x; w; and x's scales as f32 [runs of kRunBytes][rows], or w's as [weight rows][kScaleWords] words.
  using X = SharedTile<C::kRows, C::kStepBytes>;
  using W = SharedTile<kWeightRows, C::kStepBytes / kPacking, kPacked ? 128 / kPacking : 16>;
  static constexpr int kWAt = X::kSize;
  static constexpr int kScalesAt = kWAt + W::kSize;
  static_assert(kScalesAt + (kPacked ? kWeightRows : C::kRows) * C::kScaleWords * 4 <= C::kStageBytes);

  // The tile's x is the rows from `first_row` on, and ends at `rows` at the latest.
  TACHY_DEVICE MatmulStage(const Args& args, int first_row, int rows, int column_tile)
      : args_(args), first_row_(first_row), rows_(rows) {
    TACHY_UNROLL for (int i = 0; i < C::kResults; ++i) {
      weight_rows_[i] = weight_shift<C>(args, first_row) + P::template weight_row<C::kOutputs>(column_tile, i);
    }
  }

  // Both start copying step `step` of all the taps' K to `stage`; or zeros, unless it is `wanted` and there is one.
  TACHY_DEVICE void load_x(u32 stage, int step, bool wanted = true) const {
    constexpr i64 kStride = C::kXStride * sizeof(typename C::X);
    const int top = first_row_ + C::tap(tap_of(step));
    X::template load<C::kRows, C::kThreads, Fetch::as_asked>(
        stage, 0,
        {pointer<const u8>(args_, 0) + top * kStride + byte_of(step), kStride, bytes_left(step, wanted), top, rows_});
    if constexpr (C::kBlock > 0) load_x_scales(stage + kScalesAt, step, wanted);
  }

  TACHY_DEVICE void load_w(u32 stage, int step, bool wanted = true) const {
    TACHY_UNROLL for (int i = 0; i < C::kResults; ++i) {
      W::template load<C::kOutputs, C::kThreads, Fetch::ahead, C::kWPiece, !kRagged>(
          stage + kWAt, i * C::kOutputs,
          {weights(weight_rows_[i], step), kWStrideBytes, bytes_left(step, wanted) / kPacking, weight_rows_[i],
           C::kAllWeightRows});
    }
    if constexpr (kPacked) load_w_scales(stage + kScalesAt, step, wanted);
  }

  // Asks L2 for the weights of `kCount` steps.
  template <int kCount>
  TACHY_DEVICE void prefetch_w(int step) const {
    constexpr int kLines = ceil_div(kCount * C::kStepBytes / kPacking, 128);
    for (int i = threadIdx.x; i < kWeightRows * kLines; i += C::kThreads) {
      const int row = weight_row(i / kLines);
      if (!is_weight_row(row) || i % kLines * 128 >= bytes_left(step, true) / kPacking) continue;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(weights(row, step) + i % kLines * 128));
    }
  }

  // The scale of the tile's weight row j for the `column` of a step.
  TACHY_DEVICE typename C::Scale w_scale(u32 stage, int step, int j, int column) const {
    if (kKBytes % (C::kStepBytes * C::kSplits) != 0 && 2 * column >= bytes_left(step, true)) return {};
    const u32 byte = j * C::kScaleWords * 4 + misalignment(w_scales(weight_row(j), step)) + column / C::kWeightBlock;
    return *static_cast<const typename C::Scale*>(__cvta_shared_to_generic(stage + kScalesAt + byte));
  }

 private:
  static constexpr bool kRagged = P::template kRagged<C::kOutputs>;
  static constexpr i64 kWStrideBytes = C::kWStride * sizeof(typename C::X) / kPacking;

  static TACHY_DEVICE int tap_of(int step) { return C::kConvolves ? step / kTapSteps : 0; }
  static TACHY_DEVICE int byte_of(int step) { return (step - tap_of(step) * kTapSteps) * C::kStepBytes; }

  // Of x's row, from this step on. Where steps divide K the compiler sees that it is all of a step or nothing.
  static TACHY_DEVICE int bytes_left(int step, bool wanted) {
    if (C::kTaps * kTapSteps % C::kSplits != 0) wanted &= step < C::kTaps * kTapSteps;
    return !wanted ? 0 : kKBytes % C::kStepBytes == 0 ? C::kStepBytes : kKBytes - byte_of(step);
  }

  static TACHY_DEVICE bool is_weight_row(int row) { return !kRagged || row < C::kAllWeightRows; }

  TACHY_DEVICE int weight_row(int j) const {
    return (j < C::kOutputs ? weight_rows_[0] : weight_rows_[C::kResults - 1]) + j % C::kOutputs;
  }

  TACHY_DEVICE const u8* weights(int row, int step) const {
    return pointer<const u8>(args_, 1) + row * kWStrideBytes + (tap_of(step) * kKBytes + byte_of(step)) / kPacking;
  }

  TACHY_DEVICE void load_x_scales(u32 to, int step, bool wanted) const {
    TACHY_UNROLL for (int first = 0; first < C::kRows * C::kScaleWords; first += C::kThreads) {
      const int i = (first + threadIdx.x) / C::kScaleWords;
      const int run = (first + threadIdx.x) % C::kScaleWords;
      if (first + C::kThreads > C::kRows * C::kScaleWords && i >= C::kRows) return;
      const int block = static_cast<u32>(byte_of(step) + run * C::kRunBytes) / C::kBlock;
      copy_async<Fetch::ahead, 4>(to + (run * C::kRows + i) * 4,
                                  pointer<const float>(args_, 2) + (first_row_ + i) * C::kScaleStride + block,
                                  first_row_ + i < rows_ && run * C::kRunBytes < bytes_left(step, wanted));
    }
  }

  // A row's scales are bytes, and cp.async takes aligned words. So a stage holds the words that they lie in.
  TACHY_DEVICE const u8* w_scales(int row, int step) const {
    return pointer<const u8>(args_, 2) + row * C::kScaleStride + step * (C::kStepBytes / 2 / C::kWeightBlock);
  }
  static TACHY_DEVICE int misalignment(const u8* scales) {
    return C::kScalesAreAligned ? 0 : reinterpret_cast<u64>(scales) % 4;
  }

  TACHY_DEVICE void load_w_scales(u32 to, int step, bool wanted) const {
    TACHY_UNROLL for (int first = 0; first < kWeightRows * C::kScaleWords; first += C::kThreads) {
      const int i = first + threadIdx.x;
      if (first + C::kThreads > kWeightRows * C::kScaleWords && i >= kWeightRows * C::kScaleWords) return;
      const int row = weight_row(i / C::kScaleWords);
      const int byte = i % C::kScaleWords * 4 - misalignment(w_scales(row, step));
      const int left = bytes_left(step, wanted);
      copy_async<Fetch::ahead, 4>(to + i * 4, w_scales(row, step) + byte,
                                  is_weight_row(row) && left > 0 && byte * C::kWeightBlock * 2 < left);
    }
  }

  const Args& args_;
  int first_row_;
  int rows_;
  int weight_rows_[C::kResults];
};

}  // namespace tachy::device
