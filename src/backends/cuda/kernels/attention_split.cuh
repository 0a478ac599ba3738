// Fused bf16 attention of few queries over many keys, on Hopper.
//
// Requires: As key_share.cuh or, if kWide, wide_share.cuh; kSplits divides 8.
// Bound:    Latency.
// Method:   Each block of a cluster takes a share of the keys. The blocks then deal out the queries, and each merges
//           its own queries' partial results in a fixed order.
#pragma once

#include "key_share.cuh"
#include "wide_share.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionSplit {
  using Share = Either<C::kWide, WideShare<C>, KeyShare<C>>;
  using Pairs = typename Share::Pairs;
  static constexpr int kOwn = Share::kQueries / C::kSplits;
  // The warps that merge one query. They reduce across a barrier of the whole block, so all must come to it once.
  static constexpr int kMergers = 8 % kOwn == 0 && Share::kPairs * kOwn % 8 == 0 ? 8 / kOwn : 1;

 public:
  struct Shared {
    typename Share::Shared share;
    // What each block found for this one's queries: sums of values; and the largest score and the total weight.
    Pairs sums[kOwn][C::kSplits][32];
    Pack<float, 2 * C::kSplits> softmax[kOwn];
    u64 barrier;
  };

  TACHY_DEVICE AttentionSplit(const Args& args, Shared& shared)
      : args_(args), shared_(shared), delivered_{shared_address(&shared.barrier)}, head_{args} {}

  TACHY_DEVICE void run() {
    if (first_query_ >= head_.queries) return wait_for_previous(args_);
    if constexpr (C::kSplits > 1) {
      if (threadIdx.x == 0) {
        delivered_.init(1);
        delivered_.arrive_expecting(sizeof(shared_.sums) + sizeof(shared_.softmax));
        fence_barriers();
      }
      signal_cluster();
    }
    Share share(head_, shared_.share, first_query_, split_);
    share.start();
    if (C::kSplits > 1) wait_for_cluster();
    share.give_softmax([&](u32 query, float largest, float total) {
      post(query, &shared_.softmax[query / C::kSplits].at[2 * split_],
           Pack<u32, 2>{__float_as_uint(largest), __float_as_uint(total)});
    });
    share.give_sums([&](u32 query, u32 place, const Pairs& pairs) {
      post(query, &shared_.sums[query / C::kSplits][split_][place], pairs);
    });
    C::kSplits > 1 ? delivered_.wait(args_, 0) : __syncthreads();
#pragma unroll 1
    for (int own = warp_ / kMergers; own < kOwn; own += C::kThreads / 32) merge(own);
  }

 private:
  template <class Words>
  TACHY_DEVICE void post(u32 query, void* to, const Words& words) const {
    if constexpr (C::kSplits > 1) {
      send(query % C::kSplits, shared_address(to), delivered_, words);
    } else {
      *static_cast<Words*>(to) = words;
    }
  }

  TACHY_DEVICE void merge(int own) const {
    using F = Fragment<2, Share::kPairs / kMergers, 32 * kMergers, C::kDim % 64 != 0>;
    const auto softmax = shared_.softmax[own];
    float top = kNoScore;
    TACHY_UNROLL for (int from = 0; from < C::kSplits; ++from) top = fmaxf(top, softmax.at[2 * from]);
    float result[F::kSize] = {};
    float total = 0;
    TACHY_UNROLL for (int from = 0; from < C::kSplits; ++from) {
      const float weight = exp2_rough(softmax.at[2 * from] - top);
      total += weight * softmax.at[2 * from + 1];
      Pack<u32, F::kSize / 2> pairs;
      TACHY_UNROLL for (int i = 0; i < F::kSize / 2; ++i) {
        pairs.at[i] = shared_.sums[own][from][threadIdx.x % 32].at[i * kMergers + warp_ % kMergers];
      }
      const auto& sums = reinterpret_cast<const Pack<bf16, F::kSize>&>(pairs);
      TACHY_UNROLL for (int i = 0; i < F::kSize; ++i) result[i] += weight * widen(sums, i);
    }
    const float share = __fdividef(1, total);
    TACHY_UNROLL for (float& x : result) x *= share;
    head_.template finish<P, F>(first_query_ + own * C::kSplits + split_, result);
  }

  const Args& args_;
  Shared& shared_;
  Barrier delivered_;
  Head<C> head_;
  u32 warp_ = warp_index();
  int split_ = C::kSplits > 1 ? cluster_rank() : 0;
  int first_query_ = blockIdx.x / C::kSplits * Share::kQueries;
};

template <class C, class P>
TACHY_DEVICE void attention_split(const Args& args) {
  using Kernel = AttentionSplit<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
