// x w^T for up to 64 rows of bf16, FP8 or INT8, on Hopper.
//
// Maps:     x, w. Pointer 2: x's scales if kBlock.
// Requires: kBlock is 32, 64 or a multiple of 128; kSteps and kStages are whole rounds of batches; kRunsAtOnce
//           divides the runs of a batch.
// Bound:    Latency. The weights are in shared memory before the previous kernel ends, so what is left is one load of
//           x, the products, one hop across the cluster and one store.
// Method:   64 weight rows (or 32 of each matrix of a pair) are wgmma's a, so x pads to a multiple of 8 rows instead of
//           64. A cluster of kSplits blocks splits K, which divides what each must load of x; pairs of x's rows are
//           dealt out to the blocks, which add up the partial sums in a fixed order and finish them.
// Layout:   hopper.cuh's, with weight rows as the accumulators' rows, and x's rows as their columns.
// Roles:    kTiles * kTeams warpgroups multiply; the kTeams that share a tile take batches of kBatch steps in turn.
//           One more warp fills the ring.
#pragma once

#include "hopper.cuh"
#include "row_tile.cuh"
#include "tile_epilogue.cuh"

namespace tachy::device {

template <class C, class P>
class MatmulFewRows {
  static constexpr int kOutputs = 64 / C::kResults;
  static constexpr int kPadded = ceil_div(C::kRows, 8) * 8;
  static constexpr int kConsumers = 128 * C::kTiles * C::kTeams;
  static constexpr int kTileBytes = 64 * kRowBytes;
  static constexpr int kStageBytes = C::kTiles * kTileBytes + kPadded * kRowBytes;
  static constexpr int kPairs = ceil_div(C::kRows, 2);
  static constexpr int kOwnPairs = ceil_div(kPairs, C::kSplits);
  static constexpr int kSources = C::kSplits * C::kTeams;
  // A run of products has one scale.
  static constexpr int kRun = C::kBlock > 0 ? least(C::kBlock, kRowBytes) : kRowBytes;
  static constexpr int kRuns = C::kSteps * kRowBytes / kRun;
  using Products = AccOf<typename C::X>[kPadded / 2];
  using Acc = Either<(C::kBlock > 0), float[kPadded / 2], Products>;

 public:
  struct Shared {
    u8 ring[C::kStages][kStageBytes];
    float4 inbox[C::kTiles][kSources][kOwnPairs][32];  // Two rows of x, by weight rows j and j + 8.
    float scales[C::kBlock > 0 ? kRuns : 1][kPadded];
    u64 barriers[2 * C::kStages + 1];
  };

  TACHY_DEVICE MatmulFewRows(const Args& args, Shared& shared)
      : args_(args),
        shared_(shared),
        full_{shared_address(shared.barriers)},
        empty_(full_[C::kStages]),
        delivered_(empty_[C::kStages]),
        split_(C::kSplits > 1 ? cluster_rank() : 0) {}

  TACHY_DEVICE void run() {
    if (threadIdx.x < C::kStages) {
      full_[threadIdx.x].init(1);
      empty_[threadIdx.x].init(4 * C::kTiles);
    }
    if (threadIdx.x == kConsumers) {
      prefetch_map(args_.maps[0]);
      prefetch_map(args_.maps[1]);
      delivered_.init(1);
    }
    publish_barriers<(C::kSplits > 1)>();

    if (warp_index() == kConsumers / 32) {
      if (threadIdx.x == kConsumers) produce();
      return;
    }
    const int tile = warp_index() / 4 % C::kTiles;
    P::template visit<kOutputs>(first_tile() + tile, [&]<class Part>(Part, int begin) {
      consume<Part>(tile, warp_index() / 4 / C::kTiles, begin);
    });
  }

 private:
  TACHY_DEVICE int first_tile() const { return blockIdx.x / C::kSplits * C::kTiles; }
  TACHY_DEVICE u32 stage(int step) const { return shared_address(shared_.ring[step % C::kStages]); }

  TACHY_DEVICE void produce() const {
    const int pairs = ceil_div(kPairs - split_, C::kSplits);
    if (C::kSplits > 1) delivered_.arrive_expecting(C::kTiles * (kSources - C::kTeams) * pairs * 32 * sizeof(float4));
    int weight_rows[C::kTiles * C::kResults];
    TACHY_UNROLL for (int i = 0; i < C::kTiles * C::kResults; ++i) {
      weight_rows[i] = own_.shift() + P::template weight_row<kOutputs>(first_tile() + i / C::kResults, i % C::kResults);
    }
    const auto load_w = [&](int step) {
      const Barrier full = full_[step % C::kStages];
      full.arrive_expecting(kStageBytes);
      TACHY_UNROLL for (int i = 0; i < C::kTiles * C::kResults; ++i) {
        load_tile(stage(step) + i * kOutputs * kRowBytes, full,
                  {args_.maps[1], weight_rows[i], (split_ * C::kSteps + step) * kRowBytes}, Keep::briefly);
      }
    };
    const auto load_x = [&](int step) {
      load_tile(stage(step) + C::kTiles * kTileBytes, full_[step % C::kStages],
                {args_.maps[0], own_.first, (split_ * C::kSteps + step) * kRowBytes}, Keep::normally);
    };

    for (int step = 0; step < C::kStages; ++step) load_w(step);
    wait_for_previous(args_);
    TACHY_UNROLL for (int step = 0; step < C::kStages; ++step) load_x(step);
    for (int step = C::kStages; step < C::kSteps; ++step) {
      empty_[step % C::kStages].wait(args_, step / C::kStages + 1);
      load_w(step);
      load_x(step);
    }
  }

  // Starts loading this thread's share of the scales; calling the result publishes them.
  TACHY_DEVICE auto load_scales() const {
    constexpr int kCount = kRuns * kPadded;
    Pack<float, 1> scales[ceil_div(kCount, kConsumers)];
    TACHY_UNROLL for (int i = 0; i < ceil_div(kCount, kConsumers); ++i) {
      const int at = i * kConsumers + threadIdx.x;
      const int block = min((split_ * kRuns + at % kRuns) * kRun, C::kK - 1) / C::kBlock;
      scales[i].at[0] =
          pointer<const float>(args_, 2)[(own_.first + min(at / kRuns, C::kRows - 1)) * C::kScaleStride + block];
    }
    return [=, &table = shared_.scales] {
      TACHY_UNROLL for (int i = 0; i < ceil_div(kCount, kConsumers); ++i) {
        const int at = i * kConsumers + threadIdx.x;
        if (at < kCount) table[at % kRuns][at / kRuns] = scales[i].at[0];
      }
      sync_threads<kConsumers>(1);
    };
  }

  TACHY_DEVICE void multiply(Acc& acc, int tile, int team) const {
    constexpr int kBatchBytes = C::kBatch * kRowBytes;
    constexpr int kGroupBytes = C::kBlock > 0 ? C::kRunsAtOnce * kRun : kBatchBytes;
    for (int first = team * C::kBatch; first < C::kSteps; first += C::kTeams * C::kBatch) {
      TACHY_UNROLL for (int group = 0; group < kBatchBytes; group += kGroupBytes) {
        Products runs[kGroupBytes / kRun];
        pin(acc);
        TACHY_UNROLL for (int byte = group; byte < group + kGroupBytes; byte += 32) {
          const int step = first + byte / kRowBytes;
          if (byte % kRowBytes == 0) full_[step % C::kStages].wait(args_, step / C::kStages);
          if (byte == group || byte % kRowBytes == 0) begin_wgmmas();
          wgmma(either<(C::kBlock > 0)>(runs[(byte - group) / kRun], acc),
                describe_tile(stage(step) + tile * kTileBytes) + byte % kRowBytes / 16,
                describe_tile(stage(step) + C::kTiles * kTileBytes) + byte % kRowBytes / 16,
                C::kBlock == 0 || byte % kRun != 0);
          if (byte + 32 == group + kGroupBytes || (byte + 32) % kRowBytes == 0) commit_wgmmas();
        }
        wait_for_wgmmas<0>();
        pin(acc);
        if (C::kStages < C::kSteps && group + kGroupBytes == kBatchBytes && threadIdx.x % 32 < C::kBatch) {
          empty_[(first + threadIdx.x % 32) % C::kStages].arrive();
        }
        TACHY_UNROLL for (int run = 0; run < (C::kBlock > 0 ? C::kRunsAtOnce : 0); ++run) {
          pin(runs[run]);
          const float* scales = shared_.scales[(first * kRowBytes + group) / kRun + run] + threadIdx.x % 4 * 2;
          TACHY_UNROLL for (int i = 0; i < kPadded / 2; i += 4) {
            const auto pair = *reinterpret_cast<const Pack<float, 2>*>(scales + i * 2);
            TACHY_UNROLL for (int j = 0; j < 4; ++j) acc[i + j] += widen(runs[run][i + j]) * pair.at[j % 2];
          }
        }
      }
    }
  }

  TACHY_DEVICE void deliver(const Acc& acc, int tile, int team) const {
    TACHY_UNROLL for (int i = 0; i < kPadded / 2; i += 4) {
      const int pair = i + threadIdx.x % 4;
      if (pair >= kPairs) continue;
      float4& to = shared_.inbox[tile][split_ * C::kTeams + team][pair / C::kSplits]
                                [slot(pair / C::kSplits, threadIdx.x % 128 / 4)];
      const float4 four{widen(acc[i]), widen(acc[i + 1]), widen(acc[i + 2]), widen(acc[i + 3])};
      if (C::kSplits > 1 && pair % C::kSplits != split_) {
        send(pair % C::kSplits, shared_address(&to), delivered_, four.x, four.y, four.z, four.w);
      } else {
        to = four;
      }
    }
    sync_threads<kConsumers>(1);
    if (C::kSplits > 1) delivered_.wait(args_, 0);
  }

  // Shuffles a line of the inbox, so that neither its writers nor its readers meet in a bank.
  static TACHY_DEVICE int slot(int own_pair, int index) { return index ^ (own_pair % 4 * 2) ^ (index / 8 % 2); }

  template <class Part>
  TACHY_DEVICE void consume(int tile, int team, int begin) const {
    constexpr bool kRagged = P::template kRagged<kOutputs> || P::template kTiles<kOutputs> % C::kTiles != 0;
    TileEpilogue<Part, 2 * kOwnPairs, kOutputs, 128 * C::kTeams, kRagged> epilogue(
        team * 128 + threadIdx.x % 128, begin, own_.end(),
        [&](int i) { return own_.first + (i / 2 * C::kSplits + split_) * 2 + i % 2; });
    epilogue.load_constants(args_);
    wait_for_previous(args_);
    if constexpr (C::kBlock > 0) {
      const auto publish_scales = load_scales();
      epilogue.load_values(args_);
      publish_scales();
    } else {
      epilogue.load_values(args_);
    }

    Acc acc = {};
    multiply(acc, tile, team);
    deliver(acc, tile, team);
    epilogue.template apply<C::kResults>(args_, [&](int i, int j) {
      float total = 0;
      TACHY_UNROLL for (int source = 0; source < kSources; ++source) {
        const float4& four = shared_.inbox[tile][source][i / 2][slot(i / 2, j / 16 * 8 + j % 8)];
        total += (&four.x)[j / 8 % 2 * 2 + i % 2];
      }
      return total;
    });
  }

  const Args& args_;
  Shared& shared_;
  Barrier full_;
  Barrier empty_;
  Barrier delivered_;
  int split_;
  RowTile<C> own_{args_, C::kAlone ? blockIdx.y : 0};
};

template <class C, class P>
TACHY_DEVICE void matmul_few_rows(const Args& args) {
  using Kernel = MatmulFewRows<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start();
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
