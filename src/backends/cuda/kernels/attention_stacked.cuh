// Fused bf16 attention of many queries over one long segment, on Hopper.
//
// Pointers: 5 is memory for a block to hand its accumulators over in, and 6 a flag for each of its warps.
// Requires: All blocks are resident at once.
// Bound:    Shared memory, a little before the tensor cores.
// Roles:    Two warpgroups, the teams, have 64 queries each, and both take every tile from one ring. A tile's softmax
//           runs while the last tile's values are added, and the teams take turns at the tensor cores.
// Units:    One is 128 queries of a head for each block of a cluster. Clusters take unit after unit, and the ring
//           fills for the next while they finish the last.
// Stream-K: So that all end together, clusters divide the keys of the last two waves' units evenly. Each first begins
//           the unit that the next cluster will end, and hands over its accumulators, so the bits are those of an
//           undivided unit.
#pragma once

#include "key_ring.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionStacked {
  static constexpr int kConsumers = 256;
  // Named barriers. The first two come one for each team.
  static constexpr int kOwnQueries = 1;
  static constexpr int kPingPong = 3;
  static constexpr int kLastValues = 5;
  using Ring = KeyRing<C, kConsumers>;
  using Acc = typename Ring::Acc;
  using Scores = typename Ring::Scores;
  using Weights = typename Ring::Weights;
  using Softmax = OnlineSoftmax<C>;

 public:
  struct Shared {
    QueryTile<C> queries[2];
    typename Ring::Slots slots;
    typename Ring::Barriers barriers;
  };

  TACHY_DEVICE AttentionStacked(const Args& args, Shared& shared)
      : args_(args), shared_(shared), ring_(args, shared.slots, shared.barriers) {}

  TACHY_DEVICE void run() const {
    if (threadIdx.x < C::kSlots) ring_.init(threadIdx.x);
    if (threadIdx.x == kConsumers) {
      prefetch_map(args_.maps[0]);
      prefetch_map(args_.maps[1]);
    }
    publish_barriers<(C::kShare > 1)>();

    if (warp_index() >= kConsumers / 32) {
      give_up_registers<C::kRegisters, 2>();
      wait_for_previous(args_);
      if (threadIdx.x == kConsumers) produce();
    } else {
      take_registers<C::kRegisters>();
      wait_for_previous(args_);
      consume(warp_index() / 4);
    }
  }

 private:
  // A unit's keys from `begin`, the start of a tile, up to `end`.
  struct Job {
    int number = -1;  // Among this cluster's.
    u32 unit;
    int begin = 0;
    int end = 0;

    TACHY_DEVICE explicit operator bool() const { return begin < end; }
  };

  TACHY_DEVICE Head<C> head(const Job& job) const { return {args_, job.unit / C::kHeadUnits}; }
  static TACHY_DEVICE int first_query(const Job& job, u32 rank = blockIdx.x % C::kShare) {
    return (job.unit % C::kHeadUnits * C::kShare + rank) * 128;
  }

  // After the last comes an empty one.
  TACHY_DEVICE Job after(Job job) const {
    const u32 clusters = gridDim.x / C::kShare;
    const u32 cluster = blockIdx.x / C::kShare;
    const int whole_waves = C::kUnits / clusters - 1;
    // The cluster's part of the other units, counted in 1 / `clusters` of a unit. It is at least one unit long.
    const u32 length = C::kUnits - whole_waves * clusters;
    const u32 low = cluster * length;
    const u32 high = low + length;
    const u32 last = (high - 1) / clusters;
    while (++job.number <= whole_waves + static_cast<int>(last - low / clusters)) {
      const bool is_whole = job.number < whole_waves;
      const u32 other = last - (job.number - whole_waves);
      job.unit = is_whole ? job.number * clusters + cluster : whole_waves * clusters + other;
      const int keys = max(head(job).keys, 1);  // With none the result is NaN, which must be written too.
      const auto key_at = [&](u32 place) {
        const u32 part = min(place - min(place, other * clusters), clusters);
        return min(static_cast<int>(ceil_div(keys, C::kKeys) * part / clusters) * C::kKeys, keys);
      };
      job.begin = is_whole ? 0 : key_at(low);
      job.end = is_whole ? keys : key_at(high);
      if (job && first_query(job, 0) < head(job).queries) return job;
    }
    return {};
  }

  TACHY_DEVICE void produce() const {
    int turn = 0;
    for (Job job = after({}); job; job = after(job)) {
      const Head<C> own = head(job);
      for (int key = job.begin; key < job.end; key += C::kKeys) {
        ring_.fill(turn++, own, key);
        ring_.fill(turn++, own, key);
      }
    }
    ring_.drain(turn);
  }

  TACHY_DEVICE void consume(int team) const {
    QueryTile<C>& queries = shared_.queries[team];
    const auto load_queries = [&](const Job& job) {
      if (job) queries.template load<128>(head(job), first_query(job) + 64 * team, threadIdx.x % 128);
    };
    Job job = after({});
    load_queries(job);
    if (team == 1) signal_threads<kConsumers>(kPingPong);
    int turn = 0;
#pragma unroll 1
    while (job) {
      Acc acc;
      Scores scores;
      Weights weights;
      Weights fresh;  // The next ones, while those are in use.
      Softmax softmax;
      job.begin > 0 ? take_over(softmax, acc) : zero(acc);
      wait_for_copies<0>();
      publish_shared<128>(kOwnQueries + team);

      int keys = min(job.end, head(job).keys) - job.begin;  // From the current tile on.
      ring_.acquire(turn);
      ring_.start_scores(scores, queries, turn);
      ring_.template await<0>(scores, turn);
      bool fits = try_weigh(softmax, fresh, scores, keys, turn);
      adopt(softmax, weights, acc, fresh, scores, fits);
#pragma unroll 1
      for (turn += 2; keys > C::kKeys; turn += 2) {
        keys -= C::kKeys;
        ring_.acquire(turn);
        sync_threads<kConsumers>(kPingPong + team);
        ring_.start_scores(scores, queries, turn);
        ring_.start_values(acc, weights, turn - 1);
        signal_threads<kConsumers>(kPingPong + 1 - team);
        ring_.template await<1>(scores, turn);
        fits = try_weigh(softmax, fresh, scores, keys, turn);
        ring_.template await<0>(acc, turn - 1);
        adopt(softmax, weights, acc, fresh, scores, fits);
      }
      ring_.acquire_values(turn - 1, keys, kLastValues);
      ring_.start_values(acc, weights, turn - 1);
      const Job next = after(job);
      sync_threads<128>(kOwnQueries + team);
      load_queries(next);
      ring_.template await<0>(acc, turn - 1);
      if (job.end < head(job).keys) {
        hand_over(softmax, acc);
      } else {
        softmax.template finish<P>(head(job), first_query(job) + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, acc);
      }
      job = next;
    }
    if (team == 0) sync_threads<kConsumers>(kPingPong);
  }

  // Also waits for the tile's values. That branch keeps the assembler from lifting a later wait above the softmax.
  TACHY_DEVICE bool try_weigh(Softmax& softmax, Weights& fresh, Scores& scores, int keys, int turn) const {
    Softmax::mask(scores, keys);
    const bool fits = softmax.try_weigh(fresh, scores);
    ring_.acquire(turn + 1);
    return fits;
  }

  // Takes the fresh weights if they fit, or else weighs the scores against a new largest.
  static TACHY_DEVICE void adopt(Softmax& softmax, Weights& weights, Acc& acc, const Weights& fresh, Scores& scores,
                                 bool fits) {
    // The assembler would merge a plain copy with its source, and then let no two wgmmas overlap.
    TACHY_UNROLL for (int i = 0; i < C::kKeys / 4; ++i) {
      asm volatile("mul.lo.u32 %0, %1, %2;" : "=r"(weights[i / 4][i % 4]) : "r"(fresh[i / 4][i % 4]), "r"(u32{fits}));
    }
    if (fits) return;
    softmax.weigh(scores);
    softmax.rescale(acc);
    Ring::pack(weights, scores);
  }

  // What this thread's counterpart in `block` hands over: every kConsumers-th float4 from here.
  TACHY_DEVICE float4* parcel(u32 block) const {
    return pointer<float4>(args_, 5) + block * (C::kDim / 8 + 1) * kConsumers + threadIdx.x;
  }
  TACHY_DEVICE Flag flag(u32 block) const { return {pointer<u32>(args_, 6) + (block * kConsumers + threadIdx.x) / 32}; }

  TACHY_DEVICE void hand_over(const Softmax& softmax, const Acc& acc) const {
    float4* to = parcel(blockIdx.x);
    to[0] = {softmax.largest[0], softmax.largest[1], softmax.total[0], softmax.total[1]};
    TACHY_UNROLL for (int i = 0; i < C::kDim / 2; i += 4) {
      to[(i / 4 + 1) * kConsumers] = {acc[i], acc[i + 1], acc[i + 2], acc[i + 3]};
    }
    flag(blockIdx.x).raise();
  }

  TACHY_DEVICE void take_over(Softmax& softmax, Acc& acc) const {
    flag(blockIdx.x - C::kShare).lower(args_);
    const float4* from = parcel(blockIdx.x - C::kShare);
    const float4 state = __ldcg(from);
    softmax = {{state.x, state.y}, {state.z, state.w}};
    TACHY_UNROLL for (int i = 0; i < C::kDim / 2; i += 4) {
      const float4 four = __ldcg(from + (i / 4 + 1) * kConsumers);
      acc[i] = four.x;
      acc[i + 1] = four.y;
      acc[i + 2] = four.z;
      acc[i + 3] = four.w;
    }
  }

  const Args& args_;
  Shared& shared_;
  Ring ring_;
};

template <class C, class P>
TACHY_DEVICE void attention_stacked(const Args& args) {
  using Kernel = AttentionStacked<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
