// x w^T for many rows of bf16 or FP8, on Hopper.
//
// Maps:     x, w. Pointer 2: x's scales if kBlock.
// Requires: kBlock % 128 == 0.
// Bound:    The tensor cores with large tiles, L2 with small ones.
// Roles:    kGroups warpgroups multiply 64 rows each and run the epilogue from their registers; one more thread fills
//           a ring of kStages by TMA, and runs ahead into the block's next tile.
// Clusters: kShareW blocks with the same columns load a part of w each, for all; kShareX with the same rows, of x.
//           kSplits such sets divide the depth, and each finishes a part of the tile. Only without splits does a block
//           take several tiles.
// Scales:   Sums are kept in units of the current block's scale, which needs no second set of registers.
// Ordering: The first stages' weights load before the previous kernel ends.
#pragma once

#include "fragment.cuh"
#include "hopper.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulWgmma {
  static constexpr int kRows = 64 * C::kGroups;
  static constexpr int kWeightRows = C::kOutputs * C::kResults;
  static constexpr int kStageBytes = (kRows + kWeightRows) * kRowBytes;
  static constexpr int kSteps = ceil_div(ceil_div(C::kDepth * sizeof(typename C::X), kRowBytes), C::kSplits);
  static constexpr int kSharers = C::kShareW * C::kShareX;
  static constexpr int kCluster = kSharers * C::kSplits;
  static constexpr int kColumnTiles = P::template kTiles<C::kOutputs>;
  // A thread holds two rows. An even number of splits divides those first, then the columns.
  static constexpr int kOwnRows = C::kSplits % 2 == 0 ? 1 : 2;
  static constexpr int kOwnColumns = C::kOutputs / (C::kSplits * kOwnRows / 2);
  using F = Fragment<2, kOwnColumns / 8, 4, P::template kRagged<C::kOutputs> || kColumnTiles % C::kShareX != 0>;
  using Sums = float[kWeightRows / 2];

 public:
  TACHY_DEVICE MatmulWgmma(const Args& args, u32 shared)
      : args_(args),
        ring_(shared),
        full_{shared + C::kStages * kStageBytes},
        empty_(full_[C::kStages]),
        rank_(kCluster > 1 ? cluster_rank() : 0),
        rows_(count(args.rows[0])),
        row_tiles_(ceil_div(rows_, kRows * C::kShareW)) {}

  TACHY_DEVICE void run() {
    if (threadIdx.x < C::kStages) {
      full_[threadIdx.x].init(1);
      empty_[threadIdx.x].init(4 * C::kGroups * kSharers);
    }
    if (threadIdx.x == 128 * C::kGroups) {
      prefetch_map(args_.maps[0]);
      prefetch_map(args_.maps[1]);
    }
    publish_barriers<(kCluster > 1)>();

    if (warp_index() >= 4 * C::kGroups) {
      give_up_registers<C::kRegisters, C::kGroups>();
      if (threadIdx.x == 128 * C::kGroups) produce();
      __syncwarp();
      if (C::kSplits > 1 && blockIdx.x / kCluster < tiles()) {
        sync_cluster();
        sync_cluster();
      } else if (kCluster > 1) {
        leave_cluster();
      }
    } else {
      take_registers<C::kRegisters>();
      wait_for_previous(args_);
      int turn = 0;
      for (int tile = blockIdx.x / kCluster; tile < tiles(); tile += gridDim.x / kCluster) {
        P::template visit<C::kOutputs>(column_tile(tile), [&]<class Part>(Part, int begin) {
          consume<Part>(first_row(tile), begin, turn);
        });
        turn += kSteps;
        if (C::kSplits > 1) return;
      }
      if (kCluster > 1) leave_cluster();
    }
  }

 private:
  // A cluster's tiles run down the rows first, so that those running together share weights in L2.
  TACHY_DEVICE int tiles() const { return row_tiles_ * ceil_div(kColumnTiles, C::kShareX); }
  TACHY_DEVICE int first_row(int tile) const { return (tile % row_tiles_ * C::kShareW + rank_ % C::kShareW) * kRows; }
  TACHY_DEVICE int column_tile(int tile) const { return tile / row_tiles_ * C::kShareX + rank_ % kSharers / C::kShareW; }
  TACHY_DEVICE int split() const { return rank_ / kSharers; }

  TACHY_DEVICE void produce() const {
    const int down = rank_ % C::kShareW;
    const int across = rank_ % kSharers / C::kShareW;
    const u16 same_columns = ((1 << C::kShareW) - 1) << (rank_ - down);
    const u16 same_rows = ((1 << kSharers) - 1) / ((1 << C::kShareW) - 1) << (rank_ - across * C::kShareW);

    int turn = 0;
    for (int tile = blockIdx.x / kCluster; tile < tiles(); tile += gridDim.x / kCluster) {
      const int x_row = first_row(tile);
      const int w_rows[2] = {P::template weight_row<C::kOutputs>(column_tile(tile), 0),
                             P::template weight_row<C::kOutputs>(column_tile(tile), 1)};
      // A block loads its share of `rows` rows for every block in `blocks`.
      const auto load = [&](int stage, int step, int map, int at, int row, int sharers, int share, u16 blocks) {
        const u32 to = ring_ + stage * kStageBytes + (at + share) * kRowBytes;
        const int byte = (split() * kSteps + step) * kRowBytes;
        if (sharers > 1) return load_tile(to, full_[stage], {args_.maps[map], row + share, byte}, blocks);
        load_tile(to, full_[stage], {args_.maps[map], row, byte}, Keep::normally);
      };
      const auto load_w = [&](int stage, int step) {
        full_[stage].arrive_expecting(kStageBytes);
        TACHY_UNROLL for (int i = 0; i < C::kResults; ++i) {
          load(stage, step, 1, kRows + i * C::kOutputs, w_rows[i], C::kShareW, down * (C::kOutputs / C::kShareW), same_columns);
        }
      };
      const auto load_x = [&](int stage, int step) {
        load(stage, step, 0, 0, x_row, C::kShareX, across * (kRows / C::kShareX), same_rows);
      };

      int step = 0;
      if (turn == 0) {
        turn = step = least(C::kStages, kSteps);
        for (int ahead = 0; ahead < step; ++ahead) load_w(ahead, ahead);
        wait_for_previous(args_);
        for (int ahead = 0; ahead < step; ++ahead) load_x(ahead, ahead);
      }
      for (; step < kSteps; ++step, ++turn) {
        const int stage = turn % C::kStages;
        empty_[stage].wait(args_, turn / C::kStages + 1);
        load_w(stage, step);
        load_x(stage, step);
      }
    }
  }

  TACHY_DEVICE void release(int turn) const {
    const Barrier empty = empty_[turn % C::kStages];
    if (threadIdx.x % 32 >= kSharers) return;
    kSharers > 1 ? empty.arrive_in_block(split() * kSharers + threadIdx.x % 32) : empty.arrive();
  }

  // `row` is the first of this thread's two.
  TACHY_DEVICE void multiply(Sums& sums, int row, int turn) const {
    // The unit of the sums during a step; after the last step, 1.
    const auto unit = [&](int step, int i) {
      const int block = min((split() * kSteps + step) * kRowBytes, C::kDepth - 1) / max(C::kBlock, 1);
      const float* scales = pointer<const float>(args_, 2) + min(row + 8 * i, rows_ - 1) * C::kScaleStride;
      return C::kBlock > 0 && step < kSteps ? scales[block] : 1;
    };
    float units[2][2] = {{unit(0, 0), unit(0, 1)}, {unit(1, 0), unit(1, 1)}};  // This step's and the next one's.

#pragma unroll 1
    for (int step = 0; step < kSteps; ++step, ++turn) {
      const u32 stage = ring_ + turn % C::kStages * kStageBytes;
      const u64 x = describe_tile(stage + warp_index() / 4 * 64 * kRowBytes);
      const u64 w = describe_tile(stage + kRows * kRowBytes);
      full_[turn % C::kStages].wait(args_, turn / C::kStages);
      if (turn == 0) mark(args_, 2);
      pin(sums);
      begin_wgmmas();
      TACHY_UNROLL for (int k = 0; k < 4; ++k) wgmma(sums, x + 2 * k, w + 2 * k, step > 0 || k > 0);
      commit_wgmmas();
      if constexpr (C::kBlock > 0) {
        float ratios[2];
        TACHY_UNROLL for (int i = 0; i < 2; ++i) {
          ratios[i] = __fdividef(units[0][i], units[1][i]);
          units[0][i] = units[1][i];
          units[1][i] = unit(step + 2, i);
        }
        wait_for_wgmmas<0>();
        pin(sums);
        release(turn);
        if ((split() * kSteps + step + 1) * kRowBytes % C::kBlock == 0 || step == kSteps - 1) {
          TACHY_UNROLL for (int i = 0; i < kWeightRows / 2; ++i) sums[i] *= ratios[i / 2 % 2];
        }
      } else {
        wait_for_wgmmas<1>();
        if (step > 0) release(turn - 1);
      }
    }
    if constexpr (C::kBlock == 0) {
      wait_for_wgmmas<0>();
      pin(sums);
      release(turn - 1);
    }
  }

  // Where split `source` leaves a pair of columns for this thread's twin in the block that finishes them.
  TACHY_DEVICE u32 inbox(int source, int own_row, int result, int run) const {
    const int slot = ((source * kOwnRows + own_row) * C::kResults + result) * (kOwnColumns / 8) + run;
    return ring_ + (slot * 128 * C::kGroups + threadIdx.x) * sizeof(float2);
  }

  TACHY_DEVICE void exchange(const Sums& sums) const {
    sync_cluster();  // Every ring is idle now, and becomes an inbox.
    TACHY_UNROLL for (int i = 0; i < kWeightRows / 2; i += 2) {
      const int row = i / 2 % 2;
      const int column = i / 4 * 8 % C::kOutputs;
      const int owner = kOwnRows == 1 ? column / kOwnColumns * 2 + row : column / kOwnColumns;
      const u32 to = inbox(split(), row % kOwnRows, i / 4 * 8 / C::kOutputs, column % kOwnColumns / 8);
      asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(in_block(to, owner * kSharers + rank_ % kSharers)),
                   "f"(sums[i]), "f"(sums[i + 1])
                   : "memory");
    }
    sync_cluster();
  }

  TACHY_DEVICE float2 total(const Sums& sums, int own_row, int result, int run) const {
    const int i = (result * C::kOutputs / 8 + run) * 4 + own_row * 2;
    if constexpr (C::kSplits == 1) return {sums[i], sums[i + 1]};
    float2 total{};
    TACHY_UNROLL for (int source = 0; source < C::kSplits; ++source) {
      const float2 part = *static_cast<const float2*>(__cvta_shared_to_generic(inbox(source, own_row, result, run)));
      total = {total.x + part.x, total.y + part.y};
    }
    return total;
  }

  template <class Part>
  TACHY_DEVICE void consume(int first_row, int begin, int turn) const {
    const int row = first_row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const auto fragment = [&](int own_row) {
      const int own = row + 8 * (kOwnRows == 1 ? split() % 2 : own_row);
      return F{min(own, rows_ - 1), own < rows_, begin + split() * kOwnRows / 2 * kOwnColumns, Part::kWidth};
    };
    typename Part::template Program<F> programs[kOwnRows];
    // If registers allow, the epilogue's operands arrive while the tensor cores work.
    TACHY_UNROLL for (int i = 0; i < kOwnRows * C::kPreload; ++i) {
      programs[i].load_constants(args_, fragment(i));
      programs[i].load_values(args_, fragment(i));
    }
    if (!C::kPreload) programs[0].prefetch_constants(args_, fragment(0));

    Sums sums;
    multiply(sums, row, turn);
    if (turn == 0) mark(args_, 3);
    if (warp_index() == 0 && turn == 0) prefetch_later_weights(args_);
    if constexpr (C::kSplits > 1) exchange(sums);

    TACHY_UNROLL for (int i = 0; i < kOwnRows; ++i) {
      float results[2][F::kSize];
      TACHY_UNROLL for (int j = 0; j < C::kResults * F::kSize; j += 2) {
        const float2 pair = total(sums, i, j / F::kSize, j % F::kSize / 2);
        results[j / F::kSize][j % F::kSize] = pair.x;
        results[j / F::kSize][j % F::kSize + 1] = pair.y;
      }
      programs[i].template apply<!C::kPreload>(args_, fragment(i), results[0], results[1]);
    }
    if (turn == 0) mark(args_, 4);
    mark(args_, 5);
  }

  const Args& args_;
  u32 ring_;
  Barrier full_;
  Barrier empty_;
  int rank_;
  int rows_;
  int row_tiles_;
};

template <class C, class P>
TACHY_DEVICE void matmul_wgmma(const Args& args) {
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  MatmulWgmma<C, P>(args, shared_address(shared)).run();
}

}  // namespace tachy::device
