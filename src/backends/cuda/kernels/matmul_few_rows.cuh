// x w^T for few rows of bf16, FP8 or INT8, on Hopper.
//
// Maps:     x, w. Pointer 2: x's scales if kBlock.
// Requires: A batch is whole runs, and a run lies within one block of scales. A convolution's taps are whole steps.
// Bound:    Latency. The weights are on the multiprocessor before the previous kernel ends, so what is left is one load
//           of x, the products, one hop across the cluster and one store.
// Method:   A slab of 64 weight rows is wgmma's a, so x pads to a multiple of 8 rows instead of 64. It goes through
//           registers, since wgmma reads an `a` in shared memory at half the rate of ldmatrix, and only once x is
//           there. A block takes kRows of x's rows. A cluster of kSplits blocks splits K; pairs of x's rows are dealt
//           out to the blocks, which add up the partial sums in a fixed order and finish them.
// Layout:   hopper.cuh's, with weight rows as the accumulators' rows, and x's rows as their columns.
// Roles:    kTeams teams split the block's K. Each has a warpgroup for each of the kSlabs slabs, and takes kBatches
//           batches of kBatch steps through its own ring of kStages, which its first thread fills. No warp only loads,
//           since its registers would keep the next kernel's block from starting.
// Memory:   Unless the rings are refilled, the inbox lies over the first stage's weights, which are in registers by
// then.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"
#include "row_tile.cuh"
#include "tile_epilogue.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulFewRows {
  static constexpr int kTileSlabs = C::kOutputs * C::kResults / 64;
  static constexpr int kTiles = C::kSlabs / kTileSlabs;
  static constexpr int kPadded = ceil_div(C::kRows, 8) * 8;
  static constexpr int kTeamThreads = 128 * C::kSlabs;
  static constexpr int kPairs = ceil_div(C::kRows, 2);
  static constexpr int kOwnPairs = ceil_div(kPairs, C::kSplits);
  static constexpr int kSources = C::kSplits * C::kTeams;
  static constexpr int kBatchBytes = C::kBatch * kRowBytes;
  static constexpr int kTapSteps = ceil_div(C::kK * sizeof(typename C::X), kRowBytes);
  static constexpr int kRuns = C::kBatches * kBatchBytes / C::kRun;  // A team's. A run of products has one scale.
  using Products = AccOf<typename C::X>[kPadded / 2];
  using Acc = Either<(C::kBlock > 0), float[kPadded / 2], Products>;
  using Weights = u32[kBatchBytes / 32][4];

 public:
  struct Shared {
    union {
      float4 inbox[C::kSlabs][kSources][kOwnPairs][32];  // Two rows of x, by weight rows j and j + 8.
      u8 room[C::kWeightsAt + C::kStages * C::kTeams * C::kBatch * C::kSlabs * 64 * kRowBytes];
    };
    u8 x[C::kStages][C::kTeams][C::kBatch][kPadded * kRowBytes];
    float scales[C::kTeams][C::kBlock > 0 ? kRuns : 1][kPadded];
    u64 barriers[C::kTeams][C::kStages][2];
    u64 delivered;
  };

  TACHY_DEVICE MatmulFewRows(const Args& args, Shared& shared) : args_(args), shared_(shared) {}

  TACHY_DEVICE void run() const {
    if (is_loader()) {
      prefetch_map(args_.maps[0]);
      for (int i = 0; i < 2 * C::kStages; ++i) weights_full(0)[i].init(1);
      if (C::kSplits > 1 && team_ == 0) {
        delivered().init(1);
        delivered().arrive_expecting(C::kSlabs * kSources * ceil_div(kPairs - split_, C::kSplits) * 32 * 16);
      }
      fence_barriers();
      for (int batch = 0; batch < C::kStages; ++batch) load_w(batch);
    }
    P::template visit<C::kOutputs>(first_tile() + slab_ / kTileSlabs,
                                   [&]<class Part>(Part, int begin) { consume<Part>(begin); });
  }

 private:
  static TACHY_DEVICE bool is_loader() { return threadIdx.x % kTeamThreads == 0; }
  static TACHY_DEVICE int first_tile() { return blockIdx.x / C::kSplits * kTiles; }
  TACHY_DEVICE int source() const { return split_ * C::kTeams + team_; }
  TACHY_DEVICE Barrier delivered() const { return {shared_address(&shared_.delivered)}; }
  TACHY_DEVICE Barrier weights_full(u32 batch) const {
    return {shared_address(shared_.barriers[team_][batch % C::kStages])};
  }
  TACHY_DEVICE Barrier x_full(u32 batch) const { return weights_full(batch)[1]; }
  TACHY_DEVICE u32 x_at(u32 batch, int step) const {
    return shared_address(shared_.x[batch % C::kStages][team_][step]);
  }
  TACHY_DEVICE u32 weights_at(u32 batch, int step) const {
    return shared_address(shared_.room) + C::kWeightsAt +
           ((batch % C::kStages * C::kTeams + team_) * C::kBatch + step) * C::kSlabs * 64 * kRowBytes;
  }
  TACHY_DEVICE int first_step(int batch) const { return (source() * C::kBatches + batch) * C::kBatch; }

  TACHY_DEVICE void load_w(int batch) const {
    weights_full(batch).arrive_expecting(C::kSlabs * 64 * kBatchBytes);
    TACHY_UNROLL for (int i = 0; i < kTiles * C::kResults; ++i) {
      const int row = shift_ + P::template weight_row<C::kOutputs>(first_tile() + i / C::kResults, i % C::kResults);
      TACHY_UNROLL for (int step = 0; step < C::kBatch; ++step) {
        load_tile(weights_at(batch, step) + i * C::kOutputs * kRowBytes, weights_full(batch),
                  {args_.maps[1], row, (first_step(batch) + step) * kRowBytes}, Keep::briefly);
      }
    }
  }

  TACHY_DEVICE void load_x(int batch) const {
    x_full(batch).arrive_expecting(kPadded * kBatchBytes);
    TACHY_UNROLL for (int step = 0; step < C::kBatch; ++step) {
      const u32 at = first_step(batch) + step;
      const Box from{args_.maps[0], own_.first + C::tap(at / kTapSteps),
                     static_cast<int>(C::kConvolves ? at % kTapSteps : at) * kRowBytes};
      load_tile(x_at(batch, step), x_full(batch), from, Keep::normally);
    }
  }

  // Works out where this thread's share of the scales lies; calling the result starts to copy them.
  TACHY_DEVICE auto find_scales() const {
    constexpr int kCount = kRuns * C::kRows;
    Pack<const float*, ceil_div(kCount, kTeamThreads)> from;
    TACHY_UNROLL for (int first = 0; first < kCount; first += kTeamThreads) {
      const u32 at = first + threadIdx.x % kTeamThreads;
      const u32 block = min((source() * kRuns + at % kRuns) * C::kRun, C::kK - 1) / C::kBlock;
      const int row = min(own_.first + at / kRuns, args_.rows[0].bound - 1);
      from.at[first / kTeamThreads] = settled(pointer<const float>(args_, 2) + row * C::kScaleStride + block);
    }
    return [=, &table = shared_.scales[team_]] {
      TACHY_UNROLL for (int first = 0; first < kCount; first += kTeamThreads) {
        const u32 at = first + threadIdx.x % kTeamThreads;
        if (first + kTeamThreads > kCount && at >= kCount) break;
        copy_async<Fetch::as_asked, 4>(shared_address(&table[at % kRuns][at / kRuns]), from.at[first / kTeamThreads],
                                       true);
      }
      commit_copies();
    };
  }

  // For so many steps of a batch, from `first` on.
  TACHY_DEVICE void take_weights(Weights& weights, int batch, int first = 0, int steps = C::kBatch) const {
    const u32 row = slab_ * 64 + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16;
    if (first == 0) weights_full(batch).wait(args_, batch / C::kStages);
    TACHY_UNROLL for (int i = 4 * first; i < 4 * (first + steps); ++i) {
      const u32 piece = (i % 4 * 2 + threadIdx.x % 32 / 16) ^ row % 8;
      load_matrices(weights[i], weights_at(batch, i / 4) + row * kRowBytes + piece * 16);
    }
  }

  // Of so many bytes of a batch, from `first` on.
  TACHY_DEVICE void start_products(Products& products, const Weights& weights, int batch, int first, int bytes) const {
    begin_wgmmas();
    TACHY_UNROLL for (int byte = first; byte < first + bytes; byte += 32) {
      const int offset = byte / kRowBytes * kPadded * kRowBytes + byte % kRowBytes;
      wgmma(products, weights[byte / 32], describe_tile(x_at(batch, 0)) + offset / 16, C::kBlock == 0 || byte > first);
    }
    commit_wgmmas();
  }

  TACHY_DEVICE void add_scaled(Acc& acc, const Products& products, int run) const {
    const float* scales = shared_.scales[team_][run] + threadIdx.x % 4 * 2;
    TACHY_UNROLL for (int i = 0; i < kPadded / 2; i += 4) {
      const auto pair = *reinterpret_cast<const Pack<float, 2>*>(scales + i * 2);
      TACHY_UNROLL for (int j = 0; j < 4; ++j) acc[i + j] += widen(products[i + j]) * pair.at[j % 2];
    }
  }

  // These two start with the first batch's `weights`. Here a step's products go on while the next one's weights come.
  TACHY_DEVICE void multiply(Acc& acc, Weights& weights) const
    requires(C::kBlock == 0)
  {
    x_full(0).wait(args_, 0);
    pin(acc);
    TACHY_UNROLL for (int step = 0; step < C::kBatch; ++step)
        start_products(acc, weights, 0, step * kRowBytes, kRowBytes);
#pragma unroll 1
    for (int batch = 1; batch < C::kBatches; ++batch) {
      // The assembler lets no products run during a refill.
      constexpr bool kDrains = C::kStages < C::kBatches;
      if constexpr (kDrains) {
        wait_for_wgmmas<0>();
        refill(batch - 1);
        take_weights(weights, batch);
      }
      TACHY_UNROLL for (int step = 0; step < C::kBatch; ++step) {
        if constexpr (!kDrains) {
          wait_for_wgmmas<C::kBatch - 1>();
          take_weights(weights, batch, step, 1);
        }
        if (step == 0) x_full(batch).wait(args_, batch / C::kStages);
        start_products(acc, weights, batch, step * kRowBytes, kRowBytes);
      }
    }
    wait_for_wgmmas<0>();
    pin(acc);
  }

  // Here later runs' products go on while earlier ones are scaled.
  TACHY_DEVICE void multiply(Acc& acc, Weights& weights) const
    requires(C::kBlock > 0)
  {
    constexpr int kBatchRuns = kBatchBytes / C::kRun;
#pragma unroll 1
    for (int batch = 0; batch < C::kBatches; ++batch) {
      Products runs[C::kRunsAtOnce];
      const auto start = [&](int run) {
        start_products(runs[run % C::kRunsAtOnce], weights, batch, run * C::kRun, C::kRun);
      };
      x_full(batch).wait(args_, batch / C::kStages);
      TACHY_UNROLL for (int run = 0; run < C::kRunsAtOnce; ++run) start(run);
      TACHY_UNROLL for (int run = 0; run < kBatchRuns; ++run) {
        wait_for_wgmmas(least(C::kRunsAtOnce, kBatchRuns - run) - 1);
        pin(runs[run % C::kRunsAtOnce]);
        if (run + 1 == kBatchRuns && batch + 1 < C::kBatches) {
          refill(batch);
          take_weights(weights, batch + 1);
        }
        add_scaled(acc, runs[run % C::kRunsAtOnce], batch * kBatchRuns + run);
        if (run + C::kRunsAtOnce < kBatchRuns) start(run + C::kRunsAtOnce);
      }
    }
  }

  // The stage of a batch whose products have ended.
  TACHY_DEVICE void refill(int batch) const {
    if (C::kStages == C::kBatches || batch + C::kStages >= C::kBatches) return;
    sync_threads<kTeamThreads>(1 + team_);
    if (is_loader()) {
      load_w(batch + C::kStages);
      load_x(batch + C::kStages);
    }
    __syncwarp();
  }

  TACHY_DEVICE void deliver(const Acc& acc) const {
    if (C::kSplits > 1) wait_for_cluster();
    TACHY_UNROLL for (int i = 0; i < kPadded / 2; i += 4) {
      const u32 pair = i + threadIdx.x % 4;
      if (i + 4 > kPairs && pair >= kPairs) continue;
      float4& to = shared_.inbox[slab_][source()][pair / C::kSplits][slot(pair / C::kSplits, threadIdx.x % 128 / 4)];
      const Pack<float, 4> four{widen(acc[i]), widen(acc[i + 1]), widen(acc[i + 2]), widen(acc[i + 3])};
      if constexpr (C::kSplits > 1) {
        send(pair % C::kSplits, shared_address(&to), delivered(), reinterpret_cast<const Pack<u32, 4>&>(four));
      } else {
        to = reinterpret_cast<const float4&>(four);
      }
    }
    C::kSplits > 1 ? delivered().wait(args_, 0) : sync_threads<C::kThreads>(0);
  }

  // Shuffles a line of the inbox, so that neither its writers nor its readers meet in a bank.
  static TACHY_DEVICE u32 slot(u32 own_pair, u32 index) { return index ^ (own_pair % 4 * 2) ^ (index / 8 % 2); }

  template <class Part>
  TACHY_DEVICE void consume(int begin) const {
    constexpr bool kRagged = P::template kRagged<C::kOutputs> || P::template kTiles<C::kOutputs> % kTiles != 0;
    TileEpilogue<Part, 2 * kOwnPairs, C::kOutputs, C::kThreads / kTiles, kRagged> epilogue(
        (team_ * kTileSlabs + slab_ % kTileSlabs) * 128 + threadIdx.x % 128, begin,
        min(own_.end(), own_.first + C::kRows),
        [&](int i) { return own_.first + (i / 2 * C::kSplits + split_) * 2 + i % 2; });
    epilogue.load_constants(args_);
    sync_threads<C::kThreads>(0);
    Weights weights;
    take_weights(weights, 0);
    // From here on the inbox may be written. A relaxed arrival could pass those loads.
    C::kSplits > 1 ? arrive_in_cluster() : sync_threads<C::kThreads>(0);

    if constexpr (C::kBlock > 0) {
      const auto load_scales = find_scales();
      wait_for_previous(args_);
      load_scales();
    } else {
      wait_for_previous(args_);
    }
    if (is_loader()) {
      TACHY_UNROLL for (int batch = 0; batch < C::kStages; ++batch) load_x(batch);
    }
    __syncwarp();
    epilogue.load_values(args_);
    Acc acc = {};
    if constexpr (C::kBlock > 0) {
      wait_for_copies<0>();
      sync_threads<kTeamThreads>(1 + team_);
    }

    multiply(acc, weights);
    deliver(acc);
    epilogue.template apply<C::kResults>(args_, [&](u32 i, u32 j) {
      const auto& sources = shared_.inbox[slab_ / kTileSlabs * kTileSlabs + j / 64];
      const auto from = [&](int source) {
        return (&sources[source][i / 2][slot(i / 2, j % 64 / 16 * 8 + j % 8)].x)[j / 8 % 2 * 2 + i % 2];
      };
      float total = from(0);
      TACHY_UNROLL for (int source = 1; source < kSources; ++source) total += from(source);
      return total;
    });
  }

  const Args& args_;
  Shared& shared_;
  int split_ = C::kSplits > 1 ? cluster_rank() : 0;
  u32 team_ = C::kTeams > 1 ? static_cast<u32>(warp_index()) / 4 / C::kSlabs : 0;
  u32 slab_ = static_cast<u32>(warp_index()) / 4 % C::kSlabs;
  RowTile<C> own_{args_, blockIdx.y};
  int shift_ = own_.shift();
};

template <class C, class P>
TACHY_DEVICE void matmul_few_rows(const Args& args) {
  using Kernel = MatmulFewRows<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
