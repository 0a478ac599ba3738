// Fused bf16 attention of many queries over one segment, on Hopper.
//
// Maps:     keys, values.
// Requires: kDim % 8 == 0, and rows aligned to 16 bytes.
// Bound:    Shared memory, a little before the tensor cores.
// Roles:    A block takes 64 queries. Its kTeams warpgroups take tiles of kKeys keys in turn, so that one's softmax
//           overlaps the other's products, and merge at the end. Each has a warp that fills its ring of kSlots, with
//           keys and values alternately.
// Stacked:  If kRings is less than kTeams, each team has 64 queries of its own instead, and all take every tile from
//           one ring. That halves what is loaded into shared memory for a query, and leaves nothing to merge. A tile's
//           softmax runs while the last tile's values are added, and the teams take turns at the tensor cores.
// Clusters: kShare blocks load a part of every tile each, for all.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"
#include "online_softmax.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionWgmma {
  static constexpr int kBoxes = ceil_div(C::kDim, 64);  // Tiles of 64 columns; those past the head are zeros.
  static constexpr int kBoxBytes = C::kKeys * kRowBytes;
  static constexpr int kSlotBytes = kBoxes * kBoxBytes;
  static constexpr int kSlices = ceil_div(C::kDim, 16);
  static constexpr int kMultipliers = 128 * C::kTeams;
  static constexpr int kReaders = kMultipliers / C::kRings;  // Of one ring.
  static constexpr int kQueries = kReaders / 2;
  static constexpr int kQueryBoxBytes = kQueries * kRowBytes;
  using F = Fragment<2, C::kDim / 8, 4, false>;
  using Sums = float[C::kDim / 2];
  using Scores = float[C::kKeys / 2];
  using Weights = u32[C::kKeys / 16][4];

 public:
  struct Shared {
    u8 queries[kBoxes][kQueryBoxBytes];
    u8 rings[C::kRings][C::kSlots][kSlotBytes];
    u64 full[C::kRings][C::kSlots];
    u64 empty[C::kRings][C::kSlots];
    u64 posted;
  };

  TACHY_DEVICE AttentionWgmma(const Args& args, Shared& shared) : args_(args), shared_(shared), head_{args} {}

  TACHY_DEVICE void run() {
    if (blockIdx.x / C::kShare * C::kShare * kQueries >= head_.queries) return wait_for_previous(args_);
    if (threadIdx.x < C::kRings * C::kSlots) {
      full(0, 0)[threadIdx.x].init(1);
      empty(0, 0)[threadIdx.x].init(kReaders / 32 * C::kShare);
    }
    if (threadIdx.x == kMultipliers) {
      prefetch_map(args_.maps[0]);
      prefetch_map(args_.maps[1]);
      posted().init(kMultipliers);
    }
    publish_barriers<(C::kShare > 1)>();

    if (const int ring = warp_index() - kMultipliers / 32; ring >= 0) {
      give_up_registers<C::kRegisters, C::kTeams>();
      wait_for_previous(args_);
      if (ring < C::kRings && threadIdx.x % 32 == 0) produce(ring);
    } else {
      take_registers<C::kRegisters>();
      wait_for_previous(args_);
      load_queries();
      if constexpr (C::kRings < C::kTeams) {
        consume_stacked(warp_index() / 4);
      } else {
        consume(warp_index() / 4);
      }
    }
  }

 private:
  // A ring's turns count its loads: keys, values, keys...
  TACHY_DEVICE u32 slot(int ring, int turn) const { return shared_address(shared_.rings[ring][turn % C::kSlots]); }
  TACHY_DEVICE Barrier full(int ring, int turn) const {
    return {shared_address(&shared_.full[ring][turn % C::kSlots])};
  }
  TACHY_DEVICE Barrier empty(int ring, int turn) const {
    return {shared_address(&shared_.empty[ring][turn % C::kSlots])};
  }
  TACHY_DEVICE Barrier posted() const { return {shared_address(&shared_.posted)}; }
  TACHY_DEVICE int first_key(int ring, int turn) const { return (turn / 2 * C::kRings + ring) * C::kKeys; }

  TACHY_DEVICE void produce(int ring) const {
    const int share = blockIdx.x % C::kShare * (C::kKeys / C::kShare);
    int turn = 0;
    for (; first_key(ring, turn) < head_.keys; ++turn) {
      if (turn >= C::kSlots) empty(ring, turn).wait(args_, turn / C::kSlots + 1);
      full(ring, turn).arrive_expecting(kSlotBytes);
      const int row = head_.sequence * args_.rows[1].bound + first_key(ring, turn) + share;
      TACHY_UNROLL for (int box = 0; box < kBoxes; ++box) {
        const u32 to = slot(ring, turn) + box * kBoxBytes + share * kRowBytes;
        const Box from{args_.maps[turn % 2], row, box * kRowBytes, head_.key_head};
        C::kShare > 1 ? load_tile(to, full(ring, turn), from, (1 << C::kShare) - 1)
                      : load_tile(to, full(ring, turn), from, Keep::normally);
      }
    }
    // The block must not end while others still signal its barriers.
    for (int last = max(turn - C::kSlots, 0); C::kShare > 1 && last < turn; ++last) {
      empty(ring, last).wait(args_, last / C::kSlots);
    }
  }

  TACHY_DEVICE void load_queries() const {
    constexpr int kLanes = kMultipliers / kQueries;
    const int row = threadIdx.x / kLanes;
    const bf16* from = head_.query(blockIdx.x * kQueries + row);
    TACHY_UNROLL for (int piece = threadIdx.x % kLanes; piece < 2 * kSlices; piece += kLanes) {
      copy_async(shared_address(&shared_.queries[piece / 8][row * kRowBytes + (piece ^ row) % 8 * 16]),
                 from + min(piece * 8, C::kDim - 8), piece * 8 < C::kDim);
    }
    commit_copies();
    wait_for_copies<0>();
    publish_shared<kMultipliers>(1);
  }

  TACHY_DEVICE void acquire(int ring, int turn) const { full(ring, turn).wait(args_, turn / C::kSlots); }

  TACHY_DEVICE void release(int ring, int turn) const {
    if (threadIdx.x % 32 >= C::kShare) return;
    C::kShare > 1 ? empty(ring, turn).arrive_in_block(threadIdx.x % 32) : empty(ring, turn).arrive();
  }

  // Values past the last key may be NaN, which a weight of zero would not hide.
  TACHY_DEVICE void acquire_values(int ring, int turn) const {
    acquire(ring, turn);
    const int keys = head_.keys - first_key(ring, turn);
    if (keys >= C::kKeys) return;
    auto* boxes = reinterpret_cast<uint4(*)[kBoxBytes / 16]>(shared_.rings[ring][turn % C::kSlots]);
    for (int i = keys * kRowBytes / 16 + threadIdx.x % kReaders; i < kBoxBytes / 16; i += kReaders) {
      TACHY_UNROLL for (int box = 0; box < kBoxes; ++box) boxes[box][i] = {};
    }
    publish_shared<kReaders>(2 + ring);
  }

  TACHY_DEVICE void start_scores(Scores& scores, int ring, int turn) const {
    const u32 queries = shared_address(shared_.queries) + (kQueries > 64 ? warp_index() / 4 * 64 * kRowBytes : 0);
    begin_wgmmas();
    TACHY_UNROLL for (int d = 0; d < kSlices; ++d) {
      wgmma(scores, describe_tile(queries) + (d / 4 * kQueryBoxBytes + d % 4 * 32) / 16,
            describe_tile(slot(ring, turn)) + (d / 4 * kBoxBytes + d % 4 * 32) / 16, d > 0);
    }
    commit_wgmmas();
  }

  TACHY_DEVICE void start_sums(Sums& sums, const Weights& weights, int ring, int turn) const {
    pin(sums);
    begin_wgmmas();
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
      wgmma_transposed(sums, weights[j], describe_tile(slot(ring, turn), kBoxBytes) + j * kRowBytes);
    }
    commit_wgmmas();
  }

  // Waits for the product that reads the slot of `turn`, though not for `kLater` ones.
  template <int kLater, int N>
  TACHY_DEVICE void await(float (&product)[N], int ring, int turn) const {
    wait_for_wgmmas<kLater>();
    pin(product);
    release(ring, turn);
  }

  static TACHY_DEVICE void pack(Weights& weights, const Scores& scores) {
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) pack_weights(weights[j], scores + j * 8);
  }

  TACHY_DEVICE void consume(int ring) const {
    Sums sums;
    zero(sums);
    OnlineSoftmax<C> softmax;
#pragma unroll 1
    for (int turn = 0; first_key(ring, turn) < head_.keys; turn += 2) {
      Scores scores;
      Weights weights;
      acquire(ring, turn);
      start_scores(scores, ring, turn);
      await<0>(scores, ring, turn);
      softmax.weigh(scores, head_.keys - first_key(ring, turn));
      softmax.rescale(sums);
      pack(weights, scores);
      acquire_values(ring, turn + 1);
      start_sums(sums, weights, ring, turn + 1);
      await<0>(sums, ring, turn + 1);
    }
    if constexpr (C::kRings == 1) {
      softmax.template finish<P>(head_, first_query(), sums);
    } else {
      merge(ring, softmax, sums);
    }
  }

  TACHY_DEVICE void consume_stacked(int team) const {
    constexpr int kFirstBaton = 3;  // Of two barriers, one for each team's turn.
    Sums sums;
    zero(sums);
    Scores scores;
    Weights weights;
    OnlineSoftmax<C, 8> softmax;
    acquire(0, 0);
    start_scores(scores, 0, 0);
    await<0>(scores, 0, 0);
    softmax.weigh(scores, head_.keys);
    pack(weights, scores);
    acquire(0, 1);
    if (team == 1) signal_threads<kMultipliers>(kFirstBaton);

    int turn = 2;
#pragma unroll 1
    for (; first_key(0, turn) < head_.keys; turn += 2) {
      acquire(0, turn);
      sync_threads<kMultipliers>(kFirstBaton + team);
      start_scores(scores, 0, turn);
      start_sums(sums, weights, 0, turn - 1);
      signal_threads<kMultipliers>(kFirstBaton + 1 - team);
      await<1>(scores, 0, turn);
      softmax.weigh(scores, head_.keys - first_key(0, turn));
      pin(scores);
      acquire(0, turn + 1);  // Its branch also keeps the assembler from lifting the next wait above the softmax.
      await<0>(sums, 0, turn - 1);
      softmax.rescale(sums);
      pack(weights, scores);
    }
    if (team == 0) sync_threads<kMultipliers>(kFirstBaton);
    acquire_values(0, turn - 1);
    start_sums(sums, weights, 0, turn - 1);
    await<0>(sums, 0, turn - 1);
    softmax.template finish<P>(head_, first_query(), sums);
  }

  TACHY_DEVICE int first_query() const {
    return blockIdx.x * kQueries + threadIdx.x % kReaders / 32 * 16 + threadIdx.x % 32 / 4;
  }

  // Of a thread's two rows, team t finishes row t. It leaves the other in its ring, which is idle now.
  TACHY_DEVICE void merge(int team, const OnlineSoftmax<C>& softmax, const Sums& sums) const {
    const auto outbox = [&](int of) { return reinterpret_cast<float2*>(shared_.rings[of]) + threadIdx.x % 128; };
    const auto pair = [&](int run, int row) {
      return row == 0 ? float2{sums[4 * run], sums[4 * run + 1]} : float2{sums[4 * run + 2], sums[4 * run + 3]};
    };
    const float2 states[2] = {{softmax.largest[0], row_sum(softmax.total[0])},
                              {softmax.largest[1], row_sum(softmax.total[1])}};
    sync_threads<128>(2 + team);
    outbox(team)[0] = team == 0 ? states[1] : states[0];
    TACHY_UNROLL for (int run = 0; run < C::kDim / 8; ++run) outbox(team)[128 * (run + 1)] = pair(run, 1 - team);
    // A named barrier would do as well, but compute-sanitizer does not see one order these two warpgroups.
    posted().arrive();
    posted().wait(args_, 0);

    const float2 own = team == 0 ? states[0] : states[1];
    const float2 other = outbox(1 - team)[0];
    const float own_weight = exp2_rough(own.x - fmaxf(own.x, other.x));
    const float other_weight = exp2_rough(other.x - fmaxf(own.x, other.x));
    const float share = __fdividef(1, own_weight * own.y + other_weight * other.y);
    float result[F::kSize];
    TACHY_UNROLL for (int run = 0; run < C::kDim / 8; ++run) {
      const float2 theirs = outbox(1 - team)[128 * (run + 1)];
      result[2 * run] = pair(run, team).x * (own_weight * share) + theirs.x * (other_weight * share);
      result[2 * run + 1] = pair(run, team).y * (own_weight * share) + theirs.y * (other_weight * share);
    }
    head_.template finish<P, F>(first_query() + 8 * team, result);
  }

  const Args& args_;
  Shared& shared_;
  Head<C> head_;
};

template <class C, class P>
TACHY_DEVICE void attention_wgmma(const Args& args) {
  using Kernel = AttentionWgmma<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start();
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
