// Fused bf16 attention for any card from sm_80 on.
//
// Requires: kDim % 8 == 0, and rows aligned to 16 bytes. Heads are padded to a multiple of 16 with zeros.
// Method:   A warp takes 16 queries through the keys, kKeys at a time, from a ring that cp.async fills. Coded keys are
//           decoded on their way into the ring.
// Roles:    kParts warps have the same queries and scores, and some of the values' columns each: a wide head's sums
//           would not fit one warp's registers. kSplits blocks divide the keys, so that a few queries occupy the card.
//           With more than one of either there is no epilogue, and join_splits.cuh follows.
// Bound:    Shared memory: every warp reads all keys.
// Ordering: With splits, L2 is asked for the first keys before the previous kernel ends.
#pragma once

#include "mma.cuh"
#include "online_softmax.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionMma {
  static constexpr int kTiles = C::kThreads / 32 / C::kParts;
  static constexpr int kQueries = 16 * kTiles;
  static constexpr int kSlices = ceil_div(C::kDim, 16);
  static constexpr int kOwnSlices = kSlices / C::kParts;
  static constexpr int kPitch = kSlices * 32 + 16;  // The padding spreads a matrix's rows over all banks.
  static constexpr int kTileBytes = C::kKeys * kPitch;
  using Four = float[4];
  using Scores = float[C::kKeys / 2];
  using Sums = float[kOwnSlices * 8];

 public:
  TACHY_DEVICE AttentionMma(const Args& args, u32 shared) : head_{args}, queries_(shared) {
    // Later queries see more keys, so they start first.
    first_ = (C::kWindow > 0 ? gridDim.x - 1 - blockIdx.x : blockIdx.x) / C::kSplits * kQueries;
    begin_ = head_.first_seen(first_);
    end_ = head_.end_seen(min(first_ + kQueries, head_.queries) - 1);
    if constexpr (C::kSplits > 1) {
      const int share = ceil_div(end_ - begin_, C::kSplits * 16) * 16;
      begin_ += split() * share;
      end_ = min(end_, begin_ + share);
    }
  }

  TACHY_DEVICE void run() const {
    if (C::kSplits > 1 && first_ < head_.queries) prefetch();
    wait_for_previous(head_.args);
    if (first_ >= head_.queries) return;
    copy_rows(queries_, kQueries, kQueries, [&](int row) { return head_.query(first_ + row); });
    for (int tile = 0; tile < C::kStages - 1; ++tile) load_keys(tile);

    Sums sums = {};
    OnlineSoftmax<C> softmax;
    for (int tile = 0; begin_ + tile * C::kKeys < end_; ++tile) {
      wait_for_copies<C::kStages - 2>();
      __syncthreads();
      load_keys(tile + C::kStages - 1);
      const int first_key = begin_ + tile * C::kKeys;
      Scores scores = {};
      score(scores, stage(tile));
      if constexpr (C::kCap > 0 || C::kBiasScale > 0) adjust(scores, first_key);
      if constexpr (C::kWindow > 0) hide_unseen(scores, first_key);
      softmax.weigh(scores, end_ - first_key);
      softmax.rescale(sums);
      mix(sums, scores, stage(tile) + kTileBytes);
    }

    if constexpr (kSame<P, void>) {
      wait_for_copies<0>();  // A split without keys has not waited for its queries.
      leave_partial(softmax, sums);
    } else {
      softmax.template finish<P>(head_, own_query(), sums);
    }
  }

 private:
  static TACHY_DEVICE int lane() { return threadIdx.x % 32; }
  static TACHY_DEVICE int query_tile() { return C::kParts > 1 ? threadIdx.x / 32 % kTiles : threadIdx.x / 32; }
  static TACHY_DEVICE int first_slice() { return C::kParts > 1 ? threadIdx.x / 32 / kTiles * kOwnSlices : 0; }
  static TACHY_DEVICE int split() { return blockIdx.x % C::kSplits; }
  // This lane has it and the eighth after it.
  TACHY_DEVICE int own_query() const { return first_ + query_tile() * 16 + lane() / 4; }
  TACHY_DEVICE u32 stage(int tile) const { return queries_ + kQueries * kPitch + tile % C::kStages * 2 * kTileBytes; }

  TACHY_DEVICE void prefetch() const {
    constexpr int kLines = ceil_div(Head<C>::kKeyWidth * sizeof(typename Head<C>::Cached), 128);
    for (int i = threadIdx.x; i < min(end_ - begin_, C::kStages * C::kKeys) * kLines; i += C::kThreads) {
      const auto ask = [&](const void* row) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const u8*>(row) + i % kLines * 128));
      };
      ask(head_.key(begin_ + i / kLines));
      ask(head_.value(begin_ + i / kLines));
    }
  }

  // Rows past the `real` ones become zeros.
  template <class RowAt>
  static TACHY_DEVICE void copy_rows(u32 to, int count, int real, RowAt row_at) {
#pragma unroll 4
    for (int i = threadIdx.x; i < count * kSlices * 2; i += C::kThreads) {
      const int row = i / (kSlices * 2);
      const int column = i % (kSlices * 2) * 8;
      copy_async(to + row * kPitch + column * 2, row_at(row) + min(column, C::kDim - 8),
                 row < real && column < C::kDim);
    }
  }

  // Rows past the end repeat the last key, which is finite.
  template <bool kOfValues>
  TACHY_DEVICE void decode_rows(u32 to, int first_key) const {
#pragma unroll 4
    for (int i = threadIdx.x; i < C::kKeys * kSlices * 2; i += C::kThreads) {
      const int row = i / (kSlices * 2);
      const int column = i % (kSlices * 2) * 8;
      float eight[8];
      head_.template decode<kOfValues, 8>(eight, first_key + row, column);
      Pack<u32, 4> pairs;
      pack_weights(pairs.at, eight);
      *static_cast<Pack<u32, 4>*>(__cvta_shared_to_generic(to + row * kPitch + column * 2)) = pairs;
    }
  }

  TACHY_DEVICE void load_keys(int tile) const {
    const int j = begin_ + tile * C::kKeys;
    if (j < end_) {
      if constexpr (Head<C>::kCoded) {
        decode_rows<false>(stage(tile), j);
        decode_rows<true>(stage(tile) + kTileBytes, j);
      } else {
        copy_rows(stage(tile), C::kKeys, end_ - j, [&](int row) { return head_.key(j + row); });
        copy_rows(stage(tile) + kTileBytes, C::kKeys, end_ - j, [&](int row) { return head_.value(j + row); });
      }
    }
    commit_copies();
  }

  TACHY_DEVICE void score(Scores& scores, u32 keys) const {
    TACHY_UNROLL for (int d = 0; d < kSlices; ++d) {
      u32 a[4];
      load_matrices(a, queries_ + (query_tile() * 16 + lane() % 16) * kPitch + d * 32 + lane() / 16 * 16);
      TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
        u32 b[4];
        load_matrices(b, keys + (j + lane() / 16 * 8 + lane() % 8) * kPitch + d * 32 + lane() / 8 % 2 * 16);
        mma<bf16>(reinterpret_cast<Four&>(scores[j / 2]), a, b[0], b[1]);
        mma<bf16>(reinterpret_cast<Four&>(scores[j / 2 + 4]), a, b[2], b[3]);
      }
    }
  }

  TACHY_DEVICE void adjust(Scores& scores, int first_key) const {
    TACHY_UNROLL for (int i = 0; i < C::kKeys / 2; ++i) {
      scores[i] =
          head_.adjusted(scores[i], own_query() + i / 2 % 2 * 8, first_key + i / 4 * 8 + lane() % 4 * 2 + i % 2);
    }
  }

  TACHY_DEVICE void hide_unseen(Scores& scores, int first_key) const {
    TACHY_UNROLL for (int row = 0; row < 2; ++row) {
      const int begin = head_.first_seen(own_query() + 8 * row) - first_key;
      const int end = head_.end_seen(own_query() + 8 * row) - first_key;
      if (begin <= 0 && end >= C::kKeys) continue;
      TACHY_UNROLL for (int i = 0; i < C::kKeys / 4; ++i) {
        const int j = i / 2 * 8 + lane() % 4 * 2 + i % 2;
        if (j < begin || j >= end) scores[i / 2 * 4 + 2 * row + i % 2] = minus_infinity();
      }
    }
  }

  TACHY_DEVICE void mix(Sums& sums, const Scores& weights, u32 values) const {
    TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
      u32 a[4];
      pack_weights(a, weights + j / 2);
      TACHY_UNROLL for (int d = 0; d < kOwnSlices; ++d) {
        u32 b[4];
        load_matrices_transposed(b, values + (j + lane() % 16) * kPitch + (first_slice() + d) * 32 + lane() / 16 * 16);
        mma<bf16>(reinterpret_cast<Four&>(sums[d * 8]), a, b[0], b[1]);
        if (d * 16 + 8 < C::kDim) mma<bf16>(reinterpret_cast<Four&>(sums[d * 8 + 4]), a, b[2], b[3]);
      }
    }
  }

  TACHY_DEVICE void leave_partial(const OnlineSoftmax<C>& softmax, const Sums& sums) const {
    TACHY_UNROLL for (int row = 0; row < 2; ++row) {
      const float total = row_sum(softmax.total[row]);
      if (own_query() + 8 * row >= head_.queries) continue;
      auto* to = reinterpret_cast<float2*>(partial_result<C>(head_.args, own_query() + 8 * row, split()));
      TACHY_UNROLL for (int i = 0; i < kOwnSlices * 2; ++i) {
        to[first_slice() * 8 + i * 4 + lane() % 4] = {sums[i * 4 + 2 * row], sums[i * 4 + 2 * row + 1]};
      }
      if (first_slice() == 0 && lane() % 4 == 0) to[C::kDim / 2] = {softmax.largest[row], total};
    }
  }

  Head<C> head_;
  u32 queries_;
  int first_;  // Of the block's queries,
  int begin_;  // and its keys.
  int end_;
};

template <class C, class P = void>
TACHY_DEVICE void attention_mma(const Args& args) {
  extern __shared__ __align__(1024) u8 shared[];
  let_next_start();
  AttentionMma<C, P>(args, shared_address(shared)).run();
}

}  // namespace tachy::device
