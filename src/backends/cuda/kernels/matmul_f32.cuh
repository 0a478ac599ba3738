// x w^T on the ordinary float32 units: any types, sizes and alignment. It is the fp32 yardstick (no TF32), and runs
// the set-up's products and the thin matrices at a sampler's ends.
//
// Pointers: x, w, x's scales if kBlock.
// Method:   A block takes kRows rows and one tile of weight rows. kLanes lanes stride along K in four weight rows at a
//           time, then add up by shuffles.
// Bound:    L1 bandwidth, at about a fifth of the float32 peak.
#pragma once

#include "row_tile.cuh"
#include "tile_epilogue.cuh"

namespace tachy::device {

template <class C, class P>
TACHY_DEVICE void matmul_f32(const Args& args) {
  using X = typename C::X;
  using W = typename C::W;
  constexpr int kWeightRows = C::kOutputs * C::kResults;
  constexpr int kAtOnce = 4;
  __shared__ float tile[C::kRows][kWeightRows];

  let_next_start(args);
  const RowTile<C> own{args, blockIdx.x};
  const int rows = own.end();
  const int first_row = own.first;
  if (first_row >= rows) return wait_for_previous(args);

  P::template visit<C::kOutputs>(blockIdx.y, [&]<class Part>(Part, int begin) {
    TileEpilogue<Part, C::kRows, C::kOutputs, C::kThreads, P::template kRagged<C::kOutputs>> epilogue(
        threadIdx.x, begin, rows, [&](int i) { return first_row + i; });
    epilogue.load_constants(args);
    wait_for_previous(args);
    epilogue.load_values(args);

    const int lane = threadIdx.x % C::kLanes;
    for (int j = threadIdx.x / C::kLanes * kAtOnce; j < kWeightRows; j += C::kThreads / C::kLanes * kAtOnce) {
      const int column = begin + j % C::kOutputs;
      const W* weights = pointer<const W>(args, 1) +
                         (own.shift() + (j < C::kOutputs ? Part::kFirstRow : Part::kSecondRow)) * C::kWStride;
      float acc[C::kRows][kAtOnce] = {};
#pragma unroll C::kUnroll
      for (int k = lane * C::kRun; k < (column < Part::kWidth ? C::kTaps * C::kK : 0); k += C::kLanes * C::kRun) {
        const int tap = C::kConvolves ? k / C::kK : 0;
        const int top = first_row + C::tap(tap);
        Pack<W, C::kRun> w[kAtOnce];
        TACHY_UNROLL for (int n = 0; n < kAtOnce; ++n) {
          w[n] =
              *reinterpret_cast<const Pack<W, C::kRun>*>(weights + min(column + n, Part::kWidth - 1) * C::kWStride + k);
        }
        TACHY_UNROLL for (int m = 0; m < C::kRows; ++m) {
          if (!is_read<C>(top + m, rows)) continue;
          const int row = min(top + m, rows - 1);
          const X* from = pointer<const X>(args, 0) + row * C::kXStride + (k - tap * C::kK);
          const auto x = *reinterpret_cast<const Pack<X, C::kRun>*>(from);
          float scale = 1;
          if constexpr (C::kBlock > 0) scale = pointer<const float>(args, 2)[row * C::kScaleStride + k / C::kBlock];
          TACHY_UNROLL for (int i = 0; i < C::kRun; ++i) {
            TACHY_UNROLL for (int n = 0; n < kAtOnce; ++n) acc[m][n] += widen(x.at[i]) * scale * widen(w[n].at[i]);
          }
        }
      }
      TACHY_UNROLL for (int i = 0; i < C::kRows * kAtOnce; ++i) {
        float sum = acc[i / kAtOnce][i % kAtOnce];
        TACHY_UNROLL for (int gap = C::kLanes / 2; gap > 0; gap /= 2) sum += __shfl_xor_sync(~0U, sum, gap);
        if (lane == 0) tile[i / kAtOnce][j + i % kAtOnce] = sum;
      }
    }
    __syncthreads();
    epilogue.template apply<C::kResults>(args, [&](int i, int j) { return tile[i][j]; });
  });
}

}  // namespace tachy::device
