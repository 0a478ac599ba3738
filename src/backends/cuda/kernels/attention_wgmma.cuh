// Fused bf16 attention of many queries over one segment, on Hopper.
//
// Bound: Shared memory, a little before the tensor cores.
// Roles: A block takes 64 queries. Its kTeams warpgroups take tiles of keys in turn, so that one's softmax overlaps the
//        other's products, and merge at the end. Each has a ring, and a warp that fills it.
#pragma once

#include "key_ring.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionWgmma {
  static constexpr int kConsumers = 128 * C::kTeams;
  using Ring = KeyRing<C, 128>;
  using Acc = typename Ring::Acc;
  using F = Fragment<2, C::kDim / 8, 4, false>;

 public:
  struct Shared {
    QueryTile<C> queries;
    typename Ring::Slots rings[C::kTeams];
    typename Ring::Barriers barriers[C::kTeams];
    u64 posted;
  };

  TACHY_DEVICE AttentionWgmma(const Args& args, Shared& shared) : args_(args), shared_(shared), head_{args} {}

  TACHY_DEVICE void run() {
    if (blockIdx.x / C::kShare * C::kShare * 64 >= head_.queries) return wait_for_previous(args_);
    if (threadIdx.x < C::kTeams * C::kSlots) ring_of(threadIdx.x / C::kSlots).init(threadIdx.x % C::kSlots);
    if (threadIdx.x == kConsumers) {
      prefetch_map(args_.maps[0]);
      prefetch_map(args_.maps[1]);
      posted().init(kConsumers);
    }
    publish_barriers<(C::kShare > 1)>();

    if (const int team = warp_index() - kConsumers / 32; team >= 0) {
      give_up_registers<C::kRegisters, C::kTeams>();
      wait_for_previous(args_);
      if (team < C::kTeams && threadIdx.x % 32 == 0) produce(team);
    } else {
      take_registers<C::kRegisters>();
      wait_for_previous(args_);
      shared_.queries.template load<kConsumers>(head_, blockIdx.x * 64, threadIdx.x);
      wait_for_copies<0>();
      publish_shared<kConsumers>(1);
      consume(warp_index() / 4);
    }
  }

 private:
  TACHY_DEVICE Ring ring_of(int team) const { return {args_, shared_.rings[team], shared_.barriers[team]}; }
  TACHY_DEVICE Barrier posted() const { return {shared_address(&shared_.posted)}; }
  static TACHY_DEVICE int first_key(int team, int turn) { return (turn / 2 * C::kTeams + team) * C::kKeys; }
  static TACHY_DEVICE int first_query() { return blockIdx.x * 64 + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

  TACHY_DEVICE void produce(int team) const {
    const Ring ring = ring_of(team);
    int turn = 0;
    for (; first_key(team, turn) < head_.keys; ++turn) ring.fill(turn, head_, first_key(team, turn));
    ring.drain(turn);
  }

  TACHY_DEVICE void consume(int team) const {
    const Ring ring = ring_of(team);
    Acc acc;
    zero(acc);
    OnlineSoftmax<C> softmax;
#pragma unroll 1
    for (int turn = 0; first_key(team, turn) < head_.keys; turn += 2) {
      const int keys = head_.keys - first_key(team, turn);
      typename Ring::Scores scores;
      typename Ring::Weights weights;
      ring.acquire(turn);
      ring.start_scores(scores, shared_.queries, turn);
      ring.template await<0>(scores, turn);
      softmax.weigh(scores, keys);
      softmax.rescale(acc);
      Ring::pack(weights, scores);
      ring.acquire_values(turn + 1, keys, 2 + team);
      ring.start_values(acc, weights, turn + 1);
      ring.template await<0>(acc, turn + 1);
    }
    if constexpr (C::kTeams == 1) {
      softmax.template finish<P>(head_, first_query(), acc);
    } else {
      merge(team, softmax, acc);
    }
  }

  // Of a thread's two rows, team t finishes row t. It leaves the other in its ring, which is idle now.
  TACHY_DEVICE void merge(int team, const OnlineSoftmax<C>& softmax, const Acc& acc) const {
    const auto outbox = [&](int of) { return reinterpret_cast<float2*>(shared_.rings[of]) + threadIdx.x % 128; };
    const auto pair = [&](int run, int row) {
      return row == 0 ? float2{acc[4 * run], acc[4 * run + 1]} : float2{acc[4 * run + 2], acc[4 * run + 3]};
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
  let_next_start(args);
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
