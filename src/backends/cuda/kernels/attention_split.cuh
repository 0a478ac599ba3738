// Fused bf16 attention of few queries over many keys, on Hopper.
//
// Requires: As key_share.cuh; kSplits divides 8.
// Bound:    Latency.
// Method:   Each block of a cluster takes a share of the keys. The blocks then deal out the queries, and each merges
//           its own queries' partial results in a fixed order.
#pragma once

#include "hopper.cuh"
#include "key_share.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionSplit {
  using Share = KeyShare<C>;
  static constexpr int kOwn = Share::kQueries / C::kSplits;

  // One query's result over one block's keys.
  struct alignas(16) Partial {
    bf16 sums[C::kDim];
    float largest;
    float total;
  };

 public:
  struct Shared {
    typename Share::Shared share;
    Partial outbox[C::kSplits][kOwn];
    Partial inbox[C::kSplits][kOwn];
    u64 barrier;
  };

  TACHY_DEVICE AttentionSplit(const Args& args, Shared& shared)
      : args_(args), shared_(shared), delivered_{shared_address(&shared.barrier)}, head_{args} {}

  TACHY_DEVICE void run() {
    if (threadIdx.x == 0) delivered_.init(1);
    publish_barriers<true>();
    if (threadIdx.x == 0) delivered_.arrive_expecting((C::kSplits - 1) * sizeof(shared_.inbox[0]));
    if (first_query_ >= head_.queries) return wait_for_previous(args_);

    Share share(head_, shared_.share, first_query_, split_);
    share.start();
    if (const int query = C::kThreads - 1 - threadIdx.x; query < Share::kQueries) {
      partial(query).largest = share.largest(query);
      partial(query).total = share.total(query);
    }
    share.sum_values([&](int query, const typename Share::Pairs& pairs) {
      TACHY_UNROLL for (int i = 0; i < C::kDim / 64; ++i) {
        *reinterpret_cast<u32*>(&partial(query).sums[i * 64 + warp_ * 8 + lane_ % 4 * 2]) = pairs.at[i];
      }
    });
    publish_shared<C::kThreads>(0);
    if (lane_ == 0 && warp_ < C::kSplits && warp_ != split_) {
      send(warp_, shared_address(shared_.inbox[split_]), delivered_, shared_address(shared_.outbox[warp_]),
           sizeof(shared_.inbox[0]));
    }
    delivered_.wait(args_, 0);
    signal_cluster();
    for (int own = warp_; own < kOwn; own += Share::kWarps) merge(own);
    wait_for_cluster();  // Until then, this block's outbox may still be read.
  }

 private:
  TACHY_DEVICE Partial& partial(int query) const {
    return (query / kOwn == split_ ? shared_.inbox : shared_.outbox)[query / kOwn][query % kOwn];
  }

  TACHY_DEVICE void merge(int own) const {
    using F = Fragment<C::kDim / 32, 1, 32, false>;
    float top = kNoScore;
    TACHY_UNROLL for (const auto& source : shared_.inbox) top = fmaxf(top, source[own].largest);
    float result[F::kSize] = {};
    float total = 0;
    TACHY_UNROLL for (const auto& source : shared_.inbox) {
      const float weight = exp2_rough(source[own].largest - top);
      total += weight * source[own].total;
      const auto run = reinterpret_cast<const Pack<bf16, F::kSize>*>(source[own].sums)[lane_];
      TACHY_UNROLL for (int i = 0; i < F::kSize; ++i) result[i] += weight * widen(run.at[i]);
    }
    TACHY_UNROLL for (float& x : result) x = __fdividef(x, total);
    head_.template finish<P, F>(first_query_ + split_ * kOwn + own, result);
  }

  const Args& args_;
  Shared& shared_;
  Barrier delivered_;
  Head<C> head_;
  int lane_ = threadIdx.x % 32;
  int warp_ = warp_index();
  int split_ = cluster_rank();
  int first_query_ = blockIdx.x / C::kSplits * Share::kQueries;
};

template <class C, class P>
TACHY_DEVICE void attention_split(const Args& args) {
  using Kernel = AttentionSplit<C, P>;
  static_assert(sizeof(typename Kernel::Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start();
  Kernel(args, *reinterpret_cast<typename Kernel::Shared*>(shared)).run();
}

}  // namespace tachy::device
