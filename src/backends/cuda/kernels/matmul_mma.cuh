// x w^T for bf16, FP8, INT8 or packed weights on any card from sm_80 on.
//
// Pointers: x, w, x's scales if kBlock or w's if kWeightBlock.
// Requires: Rows of whole, aligned 16-byte pieces; kBlock % 32 == 0.
// Method:   Eight warps, kWarpRows of them down a tile, multiply from a ring that cp.async fills. Sums are kept in
//           units of the current block's scale. Packed weights are expanded on their way into the ring.
// Ordering: The first stages' weights load before the previous kernel ends.
#pragma once

#include "mma.cuh"
#include "packed.cuh"
#include "row_tile.cuh"
#include "tile_epilogue.cuh"

namespace tachy::device {

template <class C, class P>
TACHY_DEVICE void matmul_mma(const Args& args) {
  using T = typename C::X;
  constexpr int kWeightRows = C::kOutputs * C::kResults;
  constexpr int kDown = C::kRows / C::kWarpRows / 16;
  constexpr int kAcross = kWeightRows / (8 / C::kWarpRows) / 8;
  constexpr int kPitch = C::kStepBytes + 16;  // The padding spreads a matrix's rows over all banks.
  constexpr int kStageBytes = (C::kRows + kWeightRows) * kPitch;
  constexpr int kPieces = C::kStepBytes / 16;
  constexpr int kDepthBytes = C::kDepth * sizeof(T);
  constexpr int kTapSteps = ceil_div(kDepthBytes, C::kStepBytes);
  constexpr int kSteps = C::kTaps * kTapSteps;
  extern __shared__ __align__(1024) u8 shared[];

  let_next_start();
  const RowTile<C> own{args, blockIdx.x};
  const int rows = own.end();
  const int first_row = own.first;
  if (first_row >= rows) return wait_for_previous(args);
  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 32 % C::kWarpRows * kDown * 16;
  const int warp_column = threadIdx.x / 32 / C::kWarpRows * kAcross * 8;
  const int weight_rows[2] = {own.shift() + P::template weight_row<C::kOutputs>(blockIdx.y, 0),
                              own.shift() + P::template weight_row<C::kOutputs>(blockIdx.y, 1)};

  const auto tap_of = [](int step) { return C::kConvolves ? step / kTapSteps : 0; };
  const auto load = [&](int step, int first, int count, auto row_at, auto exists) {
    for (int i = threadIdx.x; step < kSteps && i < count * kPieces; i += C::kThreads) {
      const int byte = (step - tap_of(step) * kTapSteps) * C::kStepBytes + i % kPieces * 16;
      copy_async(
          shared_address(shared) + step % C::kStages * kStageBytes + (first + i / kPieces) * kPitch + i % kPieces * 16,
          reinterpret_cast<const u8*>(row_at(i / kPieces)) + min(byte, kDepthBytes - 16),
          byte < kDepthBytes && exists(i / kPieces));
    }
  };
  const auto load_x = [&](int step) {
    const int top = first_row + C::tap(tap_of(step));
    load(
        step, 0, C::kRows, [&](int i) { return pointer<const T>(args, 0) + clamp_row<C>(top + i, rows) * C::kXStride; },
        [&](int i) { return is_read<C>(top + i, rows); });
  };
  const auto weight_row = [&](int j) {
    return min((j < C::kOutputs ? weight_rows[0] : weight_rows[1]) + j % C::kOutputs, C::kAllWeightRows - 1);
  };
  const auto load_w = [&](int step) {
    if constexpr (C::kWeightBlock == 0) {
      const T* tap = pointer<const T>(args, 1) + tap_of(step) * C::kDepth;
      load(
          step, C::kRows, kWeightRows, [&](int j) { return tap + weight_row(j) * C::kWStride; },
          [](int) { return true; });
    } else if (step < kSteps) {
      using Tile = PackedTile<C, kWeightRows, C::kStepBytes / 2, C::kThreads>;
      Tile(args, threadIdx.x, step, weight_row).expand(threadIdx.x, [&](int j, int piece) {
        return shared + step % C::kStages * kStageBytes + (C::kRows + j) * kPitch + piece * 16;
      });
    }
  };
  for (int step = 0; step < C::kStages - 1; ++step) load_w(step);
  wait_for_previous(args);
  for (int step = 0; step < C::kStages - 1; ++step) {
    load_x(step);
    commit_copies();
  }

  float sums[kDown][kAcross][4] = {};
  int integers[kDown][kAcross][4] = {};  // INT8's products since the last change of units.
  float units[kDown * 2];
  TACHY_UNROLL for (float& unit : units) unit = 1;
  const auto add_integers = [&] {
    TACHY_UNROLL for (int i = 0; kSame<T, i8> && i < kDown * kAcross * 4; ++i) {
      int& integer = integers[i / 4 / kAcross][i / 4 % kAcross][i % 4];
      sums[i / 4 / kAcross][i / 4 % kAcross][i % 4] += widen(integer);
      integer = 0;
    }
  };
  const auto change_units = [&](int block) {  // Past the last block, to 1.
    add_integers();
    TACHY_UNROLL for (int i = 0; i < kDown * 2; ++i) {
      const int row = min(first_row + warp_row + i * 8 + lane / 4, rows - 1);
      const float unit =
          block * C::kBlock < C::kDepth ? pointer<const float>(args, 2)[row * C::kScaleStride + block] : 1;
      const float ratio = __fdividef(units[i], unit);
      units[i] = unit;
      TACHY_UNROLL for (int n = 0; n < kAcross * 2; ++n) sums[i / 2][n / 2][i % 2 * 2 + n % 2] *= ratio;
    }
  };

  for (int step = 0; step < kSteps; ++step) {
    wait_for_copies<C::kStages - 2>();
    __syncthreads();
    load_w(step + C::kStages - 1);
    load_x(step + C::kStages - 1);
    commit_copies();
    const u32 stage = shared_address(shared) + step % C::kStages * kStageBytes;
    TACHY_UNROLL for (int byte = 0; byte < C::kStepBytes; byte += 64) {
      u32 b[kAcross][4];
      TACHY_UNROLL for (int n = 0; n < kAcross; ++n) {
        load_matrices(b[n], stage + (C::kRows + warp_column + n * 8 + lane % 8) * kPitch + byte + lane / 8 * 16);
      }
      TACHY_UNROLL for (int half = 0; half < 2; ++half) {
        if constexpr (C::kBlock > 0) {
          const int k = step * C::kStepBytes + byte + half * 32;
          if (k % C::kBlock == 0) change_units(k / C::kBlock);
        }
        TACHY_UNROLL for (int m = 0; m < kDown; ++m) {
          u32 a[4];
          load_matrices(a, stage + (warp_row + m * 16 + lane % 16) * kPitch + byte + half * 32 + lane / 16 * 16);
          TACHY_UNROLL for (int n = 0; n < kAcross; ++n) {
            mma<T>(either<kSame<T, i8>>(integers, sums)[m][n], a, b[n][half * 2], b[n][half * 2 + 1]);
          }
        }
      }
    }
  }
  if constexpr (C::kBlock > 0) {
    change_units(ceil_div(C::kDepth, C::kBlock));
  } else {
    add_integers();
  }

  __syncthreads();
  auto* tile = reinterpret_cast<float(*)[kWeightRows + 8]>(shared);
  TACHY_UNROLL for (int m = 0; m < kDown; ++m) {
    TACHY_UNROLL for (int i = 0; i < kAcross * 4; ++i) {
      tile[warp_row + m * 16 + i % 4 / 2 * 8 + lane / 4][warp_column + i / 4 * 8 + lane % 4 * 2 + i % 2] =
          sums[m][i / 4][i % 4];
    }
  }
  __syncthreads();
  P::template visit<C::kOutputs>(blockIdx.y, [&]<class Part>(Part, int begin) {
    TileEpilogue<Part, C::kRows, C::kOutputs, C::kThreads, P::template kRagged<C::kOutputs>> epilogue(
        threadIdx.x, begin, rows, [&](int i) { return first_row + i; });
    epilogue.load_constants(args);
    epilogue.load_values(args);
    epilogue.template apply<C::kResults>(args, [&](int i, int j) { return tile[i][j] * kShortfall<C>; });
  });
}

}  // namespace tachy::device
