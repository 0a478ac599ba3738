// Fused bf16 attention of few queries over many keys, on any GPU from sm_80 on.
//
// Pointers: Those of attention.cuh; then the mailbox, which is [blocks][queries of a block][kSlots] messages.
// Requires: As key_share.cuh; kDim is 128 or 256, and kSplits <= 32.
// Bound:    Latency.
// Method:   Each of kSplits neighbouring blocks takes a share of the keys, and posts its partial results. The queries
//           are dealt out to their warps, which merge them in a fixed order.
#pragma once

#include "key_share.cuh"
#include "mailbox.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionSplitL2 {
  using Share = KeyShare<C>;
  using Pairs = typename Share::Pairs;
  static constexpr int kPairs = Share::kPairs;
  // A query has a message of sums for each lane that will merge them, and then one that starts with its largest score
  // and its total weight.
  static constexpr int kSoftmaxSlot = 32;

 public:
  TACHY_DEVICE explicit AttentionSplitL2(const Args& args) : head_{args} {}

  TACHY_DEVICE void run(typename Share::Shared& shared) const {
    if (first_query_ >= head_.queries) return wait_for_previous(head_.args);
    Share share(head_, shared, first_query_, split_);
    share.start();
    share.give_softmax([&](int query, float largest, float total) {
      message(split_, query, kSoftmaxSlot, exists(query)).post({__float_as_uint(largest), __float_as_uint(total)});
    });
    share.give_sums(
        [&](int query, int place, const Pairs& pairs) { message(split_, query, place, exists(query)).post(pairs); });
#pragma unroll 1
    for (int query = warp_index() * C::kSplits + split_; exists(query); query += C::kThreads / 32 * C::kSplits)
      merge(query);
  }

 private:
  TACHY_DEVICE bool exists(int query) const { return query < Share::kQueries && first_query_ + query < head_.queries; }

  TACHY_DEVICE Message<kPairs> message(int from, int query, int slot, bool exists = true) const {
    const u32 first_block = blockIdx.y * gridDim.x + blockIdx.x - split_;
    Pairs* first = pointer<Pairs>(head_.args, 5) + ((first_block * Share::kQueries + query) * C::kSlots + slot);
    return {first + from * Share::kQueries * C::kSlots, exists};
  }

  TACHY_DEVICE void merge(int query) const {
    using F = Fragment<2, kPairs, 32, false>;
    const int lane = threadIdx.x % 32;
    Pairs messages[C::kSplits + 1];  // Lane l's last one is the softmax of split l.
    Message<kPairs>::collect(head_.args, messages, [&](int i) {
      return i < C::kSplits ? message(i, query, lane) : message(lane, query, kSoftmaxSlot, lane < C::kSplits);
    });
    const float largest = lane < C::kSplits ? __uint_as_float(messages[C::kSplits].at[0]) : kNoScore;
    float top = largest;
    TACHY_UNROLL for (int gap = 1; gap < C::kSplits; gap *= 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, gap));
    const float own_weight = exp2_rough(largest - top);
    const float own_total = own_weight * __uint_as_float(messages[C::kSplits].at[1]);

    float result[F::kSize] = {};
    float total = 0;
    TACHY_UNROLL for (int from = 0; from < C::kSplits; ++from) {
      const float weight = __shfl_sync(~0U, own_weight, from);
      total += __shfl_sync(~0U, own_total, from);
      const auto& sums = reinterpret_cast<const Pack<bf16, F::kSize>&>(messages[from]);
      TACHY_UNROLL for (int i = 0; i < F::kSize; ++i) result[i] += weight * widen(sums, i);
    }
    TACHY_UNROLL for (float& x : result) x = __fdividef(x, total);
    head_.template finish<P, F>(first_query_ + query, result);
  }

  Head<C> head_;
  int split_ = blockIdx.x % C::kSplits;
  int first_query_ = blockIdx.x / C::kSplits * Share::kQueries;
};

template <class C, class P>
TACHY_DEVICE void attention_split_l2(const Args& args) {
  using Shared = typename KeyShare<C>::Shared;
  static_assert(sizeof(Shared) <= C::kSharedBytes);
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start(args);
  AttentionSplitL2<C, P>(args).run(*reinterpret_cast<Shared*>(shared));
}

}  // namespace tachy::device
