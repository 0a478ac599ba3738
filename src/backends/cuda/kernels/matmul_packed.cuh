// x w^T for up to eight rows of bf16 and packed weights, on any GPU from sm_80 on.
//
// Pointers: x, w, w's scales.
// Requires: Rows of w in whole, aligned 16-byte pieces.
// Bound:    Memory.
// Method:   Weights go from memory to registers, and are expanded there as mma.cuh's A; x is its B. K is permuted so
//           that a lane takes 16 neighbouring bytes of a row and the same columns of x. Every warp has all of the
//           block's weight rows; they take steps of K in turn, and add up in a fixed order.
// Ordering: A warp's first kAhead steps load before the previous kernel ends.
#pragma once

#include "mma.cuh"
#include "packed.cuh"
#include "row_tile.cuh"
#include "tile_epilogue.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulPacked {
  static constexpr int kWeightRows = C::kOutputs * C::kResults;
  static constexpr int kMTiles = kWeightRows / 16;
  static constexpr int kWarps = C::kThreads / 32;
  static constexpr int kValues = kSame<typename C::W, e2m1> ? 32 : 16;
  static constexpr int kSteps = ceil_div(C::kK, 4 * kValues * kWarps);
  static constexpr bool kLastStepIsShort = C::kK % (4 * kValues * kWarps) != 0;
  using Run = PackedRun<C, kValues, kLastStepIsShort>;
  using Runs = Run[2 * kMTiles];  // Of weight rows `group()`, and every eighth after it.
  using Acc = float[kMTiles][4];

 public:
  using Shared = float[kWarps][C::kRows][kWeightRows + 4];

  TACHY_DEVICE MatmulPacked(const Args& args, Shared& shared) : args_(args), shared_(shared) {}

  TACHY_DEVICE void run() const {
    Acc acc = {};
    multiply(acc);
    TACHY_UNROLL for (int i = 0; i < kMTiles * 4; ++i) {
      const int row = threadIdx.x % 4 * 2 + i % 2;
      if (row < C::kRows) shared_[threadIdx.x / 32][row][i / 2 * 8 + group()] = acc[i / 4][i % 4];
    }
    P::template visit<C::kOutputs>(blockIdx.x, [&]<class Part>(Part, int begin) {
      TileEpilogue<Part, C::kRows, C::kOutputs, C::kThreads, P::template kRagged<C::kOutputs>> epilogue(
          threadIdx.x, begin, own_.end(), [&](int i) { return own_.first + i; });
      epilogue.load_constants(args_);
      epilogue.load_values(args_);
      __syncthreads();
      epilogue.template apply<C::kResults>(args_, [&](int i, int j) {
        float total = 0;
        TACHY_UNROLL for (int warp = 0; warp < kWarps; ++warp) total += shared_[warp][i][j];
        return total * kShortfall<C>;
      });
    });
  }

 private:
  static TACHY_DEVICE int group() { return threadIdx.x % 32 / 4; }
  static TACHY_DEVICE u32 column(int step) {
    return ((step * kWarps + threadIdx.x / 32) * 4 + threadIdx.x % 4) * kValues;
  }

  TACHY_DEVICE void multiply(Acc& acc) const {
    int rows[2 * kMTiles];
    TACHY_UNROLL for (int i = 0; i < 2 * kMTiles; ++i) {
      const int first = own_.shift() + P::template weight_row<C::kOutputs>(blockIdx.x, i * 8 / C::kOutputs);
      rows[i] = first + i * 8 % C::kOutputs + group();
      if (P::template kRagged<C::kOutputs>) rows[i] = min(rows[i], C::kAllWeightRows - 1);
    }
    const auto load = [&](Runs& runs, int step) {
      TACHY_UNROLL for (int i = 0; i < 2 * kMTiles; ++i) runs[i] = {args_, rows[i], column(step)};
    };

    Runs ring[C::kAhead];
    TACHY_UNROLL for (int step = 0; step < C::kAhead; ++step) load(ring[step], step);
    wait_for_previous(args_);
    constexpr int kUnroll = kSteps <= 8 ? kSteps : 1;
#pragma unroll kUnroll
    for (int first = 0; first < kSteps; first += C::kAhead) {
      TACHY_UNROLL for (int i = 0; i < C::kAhead; ++i) {
        if (kSteps % C::kAhead != 0 && first + i >= kSteps) break;
        add_step(acc, ring[i], column(first + i));
        if (first + i + C::kAhead < kSteps) load(ring[i], first + i + C::kAhead);
      }
    }
  }

  TACHY_DEVICE void add_step(Acc& acc, const Runs& runs, u32 column) const {
    const int row = own_.first + min(group(), C::kRows - 1);  // Results of the repeated rows are dropped.
    const auto* from =
        reinterpret_cast<const Pack<u32, 4>*>(pointer<const bf16>(args_, 0) + row * C::kXStride + column);
    TACHY_UNROLL for (int first = 0; first < kValues; first += 8) {
      Pack<u32, 4> x = {};
      if (!kLastStepIsShort || column < C::kK) x = from[first / 8];
      TACHY_UNROLL for (int m = 0; m < kMTiles; ++m) {
        const Pack<u32, 4> upper = runs[2 * m].expand(first);
        const Pack<u32, 4> lower = runs[2 * m + 1].expand(first);
        TACHY_UNROLL for (int i = 0; i < 4; i += 2) {
          const u32 w[4] = {upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]};
          mma<bf16>(acc[m], w, x.at[i], x.at[i + 1]);
        }
      }
    }
  }

  const Args& args_;
  Shared& shared_;
  RowTile<C> own_{args_, C::kAlone ? blockIdx.y : 0};
};

template <class C, class P>
TACHY_DEVICE void matmul_packed(const Args& args) {
  using Kernel = MatmulPacked<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
