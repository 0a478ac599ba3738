// A warp's part of matmul_mma.cuh's tile: its accumulators, and the products that it adds to them from a stage.
//
// Layout: The weights are mma.cuh's A, so x pads to a multiple of 8 rows instead of 16. acc_[m][n] is the C of the
//         warp's weight rows from 16 m on, by its rows of x from 8 n on.
// Method: A warp holds a slice of kSliceBytes of all its weight rows in registers, and multiplies it by eight rows of x
//         at a time. The products of a run of x that has one scale start afresh, and are scaled as they are added.
#pragma once

#include "matmul_stage.cuh"
#include "packed.cuh"

namespace tachy::device {

template <class C, class P>
class WarpProduct {
  using Stage = MatmulStage<C, P>;
  using T = typename C::X;
  static constexpr int kShare = C::kStepBytes / C::kTeams;
  static constexpr int kKSteps = C::kSliceBytes / 32;  // An `mma` takes 32 bytes of K.
  static constexpr int kSlices = kShare / C::kSliceBytes;

 public:
  static constexpr int kMTiles = Stage::kWeightRows / C::kWarpsW / 16;
  static constexpr int kNTiles = C::kRows / C::kWarpsX / 8;

  // Warps are numbered through the weights' rows first, then x's, then the teams that divide a step.
  static TACHY_DEVICE int first_weight_row() { return threadIdx.x / 32 % C::kWarpsW * kMTiles * 16; }
  static TACHY_DEVICE int row_group() { return C::kWarpsX > 1 ? threadIdx.x / (32 * C::kWarpsW) % C::kWarpsX : 0; }
  static TACHY_DEVICE int team() { return C::kTeams > 1 ? threadIdx.x / (32 * C::kWarpsW * C::kWarpsX) : 0; }

  TACHY_DEVICE float sum(int m, int n, int i) const { return widen(acc_[m][n][i]) * kShortfall<C>; }

  // Calls `refill(0)` and `refill(1)` on the way. Copies queue with loads from shared memory, so they should start
  // where the tensor cores have work to go on with. With one stage to spare, they cannot wait for that.
  template <class Refill>
  TACHY_DEVICE void add(const Stage& source, u32 stage, int step, Refill refill) {
    constexpr int kMiddle = kSlices * kNTiles / 2;
    constexpr int kFirstRefill = C::kStages > 2 ? least(1, kMiddle) : 0;
    constexpr int kSecondRefill = C::kStages > 2 ? kMiddle : 0;
    TACHY_UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      Weights w;
      if constexpr (Stage::kPacked) {
        expand_w(w, source, stage, step, slice * C::kSliceBytes);
      } else {
        load_w(w, stage, slice * C::kSliceBytes);
      }
      TACHY_UNROLL for (int n = 0; n < kNTiles; ++n) {
        // Loads do not move across this. Without it the compiler starts more than the registers hold.
        if (kMTiles * kNTiles >= 24 && n % 4 == 3) __syncwarp();
        Rows x;
        load_x(x, stage, n, slice * C::kSliceBytes);
        if (slice * kNTiles + n == kFirstRefill) refill(0);
        if (slice * kNTiles + n == kSecondRefill) refill(1);
        if constexpr (C::kBlock > 0) {
          add_scaled(w, x, n, stage + Stage::kScalesAt, team() * kShare + slice * C::kSliceBytes);
        } else {
          TACHY_UNROLL for (int i = 0; i < kKSteps * kMTiles; ++i)
              multiply(acc_[i % kMTiles][n], w[i % kMTiles], x, i / kMTiles);
        }
      }
    }
  }

 private:
  using Weights = u32[kMTiles][kKSteps][4];
  using Rows = u32[kKSteps / 2][4];

  static TACHY_DEVICE int lane() { return threadIdx.x % 32; }

  static TACHY_DEVICE void multiply(AccOf<T> (&acc)[4], const u32 (&w)[kKSteps][4], const Rows& x, int k_step) {
    mma<T>(acc, w[k_step], x[k_step / 2][k_step % 2 * 2], x[k_step / 2][k_step % 2 * 2 + 1]);
  }

  static TACHY_DEVICE void load_w(Weights& w, u32 stage, int byte) {
    using W = typename Stage::W;
    const u32 own =
        stage + Stage::kWAt + W::offset(first_weight_row() + lane() % 16, team() * kShare + lane() / 16 * 16);
    TACHY_UNROLL for (int i = 0; i < kKSteps * kMTiles; ++i) {
      load_matrices(w[i % kMTiles][i / kMTiles], W::moved(own, i % kMTiles * 16, byte + i / kMTiles * 32));
    }
  }

  // K is permuted so that a lane takes 16 neighbouring weights, which have one scale, and the same columns of x.
  // `byte` is x's.
  static TACHY_DEVICE void expand_w(Weights& w, const Stage& source, u32 stage, int step, int byte) {
    using W = typename Stage::W;
    using Run = PackedRun<C, 16>;
    static_assert(C::kSliceBytes == 128);
    const int first_byte = team() * kShare + lane() % 4 * 32;
    const int first_row = first_weight_row() + lane() / 4;
    const u32 own = stage + Stage::kWAt + W::offset(first_row, first_byte / Stage::kPacking);
    TACHY_UNROLL for (int row = 0; row < 2 * kMTiles; ++row) {
      const Run run(load_shared<8 / Stage::kPacking>(W::moved(own, row * 8, byte / Stage::kPacking)),
                    {source.w_scale(stage, step, first_row + row * 8, (first_byte + byte) / 2)});
      TACHY_UNROLL for (int half = 0; half < 2; ++half) {
        const Pack<u32, 4> pairs = run.expand(half * 8);
        TACHY_UNROLL for (int i = 0; i < 4; ++i) w[row / 2][half * 2 + i / 2][i % 2 * 2 + row % 2] = pairs.at[i];
      }
    }
  }

  static TACHY_DEVICE void load_x(Rows& x, u32 stage, int n, int byte) {
    using X = typename Stage::X;
    const int first_row = row_group() * kNTiles * 8;
    TACHY_UNROLL for (int half = 0; half < kKSteps / 2; ++half) {
      if constexpr (Stage::kPacked) {
        const u32 own = stage + X::offset(first_row + lane() / 4, team() * kShare + lane() % 4 * 32);
        const Pack<u32, 4> eight = load_shared<4>(X::moved(own, n * 8, byte + half * 16));
        TACHY_UNROLL for (int i = 0; i < 4; ++i) x[half][i] = eight.at[i];
      } else {
        const u32 own = stage + X::offset(first_row + lane() % 8, team() * kShare + lane() / 8 * 16);
        load_matrices(x[half], X::moved(own, n * 8, byte + half * 64));
      }
    }
  }

  TACHY_DEVICE void add_scaled(const Weights& w, const Rows& x, int n, u32 scales, int byte) {
    // Integers that are added to these bits, up to 2^22 either way, make a float that is as much larger. A subtraction
    // is then all their conversion, which on some GPUs has an eighth of the rate.
    constexpr float kOffset = 0x1.8p23F;
    constexpr int kRunKSteps = C::kRunBytes / 32;
    const int row = (row_group() * kNTiles + n) * 8 + lane() % 4 * 2;
    TACHY_UNROLL for (int run = 0; run < kKSteps / kRunKSteps; ++run) {
      const Pack<u32, 2> scale = load_shared<2>(scales + ((byte / C::kRunBytes + run) * C::kRows + row) * 4);
      AccOf<T> products[kMTiles][4];
      TACHY_UNROLL for (int i = 0; i < kMTiles * 4; ++i) products[i / 4][i % 4] =
          kSame<T, i8> ? __float_as_int(kOffset) : 0;
      TACHY_UNROLL for (int i = 0; i < kRunKSteps * kMTiles; ++i) {
        multiply(products[i % kMTiles], w[i % kMTiles], x, run * kRunKSteps + i / kMTiles);
      }
      TACHY_UNROLL for (int i = 0; i < kMTiles * 4; ++i) {
        const auto product = products[i / 4][i % 4];
        const float value = kSame<T, i8> ? __int_as_float(product) - kOffset : product;
        acc_[i / 4][n][i % 4] += value * __uint_as_float(scale.at[i % 2]);
      }
    }
  }

  Either<(C::kBlock > 0), float, AccOf<T>> acc_[kMTiles][kNTiles][4] = {};
};

}  // namespace tachy::device
