// Fused bf16 attention for any GPU from sm_80 on.
//
// Requires: kDim % 8 == 0, and rows aligned to 16 bytes. Heads are padded to a multiple of 16 with zeros.
// Method:   A warp takes 16 kMTiles queries through the keys, kKeys at a time, from a ring that cp.async fills. Coded
//           keys are decoded on their way into the ring. If kHoldsQueries, the queries stay in registers.
// Roles:    kParts warps have the same queries and scores, and some of the values' columns each: a wide head's
//           accumulators would not fit one warp. kSplits blocks divide the keys, so that a few queries occupy the GPU.
//           With more than one of either there is no epilogue, and join_splits.cuh follows.
// Layout:   Scores and accumulators are mma.cuh's C, with queries as rows.
// Bound:    Shared memory, since every warp reads all keys; with a kMTiles of 2, the tensor cores.
// Ordering: With splits, L2 is asked for the first keys before the previous kernel ends.
#pragma once

#include "mma.cuh"
#include "online_softmax.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionMma {
  static constexpr int kWarps = C::kThreads / 32 / C::kParts;  // With different queries.
  static constexpr int kQueries = 16 * C::kMTiles * kWarps;
  static constexpr int kSlices = ceil_div(C::kDim, 16);
  static constexpr int kOwnSlices = kSlices / C::kParts;
  static constexpr int kPitch = kSlices * 32 + 16;  // The padding spreads a matrix's rows over all banks.
  static constexpr int kTileBytes = C::kKeys * kPitch;
  using Four = float[4];
  using Scores = float[C::kKeys / 2];
  using Acc = float[kOwnSlices * 8];
  using Queries = u32[C::kHoldsQueries ? kSlices : 1][C::kMTiles][4];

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
    copy_rows<kQueries>(queries_, kQueries, [&](int row) { return head_.query(first_ + row); });
    commit_copies();
    for (int tile = 0; tile < C::kStages - 1; ++tile) load_keys(tile);
    Queries queries;
    if constexpr (C::kHoldsQueries) {
      wait_for_copies<C::kStages - 1>();
      __syncthreads();
      TACHY_UNROLL for (int d = 0; d < kSlices; ++d) load_queries(queries[d], d);
    }

    Acc acc[C::kMTiles] = {};
    OnlineSoftmax<C> softmax[C::kMTiles];
#pragma unroll 1
    for (int tile = 0; begin_ + tile * C::kKeys < end_; ++tile) {
      wait_for_copies<C::kStages - 2>();
      __syncthreads();
      // With one stage to spare, the copies must start at once. Otherwise they would only hold up the first products.
      if (C::kStages == 2) load_keys(tile + 1);
      const int first_key = begin_ + tile * C::kKeys;
      Scores scores[C::kMTiles] = {};
      score(scores, queries, stage(tile));
      if (C::kStages > 2) load_keys(tile + C::kStages - 1);
      TACHY_UNROLL for (int m = 0; m < C::kMTiles; ++m) {
        if constexpr (C::kCap > 0 || C::kBiasScale > 0) adjust(scores[m], own_query(m), first_key);
        if constexpr (Head<C>::kCausal) hide_unseen(scores[m], own_query(m), first_key);
        softmax[m].weigh(scores[m], end_ - first_key);
        if (__any_sync(~0U, softmax[m].decay[0] != 1 || softmax[m].decay[1] != 1)) softmax[m].rescale(acc[m]);
      }
      mix(acc, scores, stage(tile) + kTileBytes);
    }

    if (kSame<P, void>) wait_for_copies<0>();  // A split without keys has not waited for its queries.
    TACHY_UNROLL for (int m = 0; m < C::kMTiles; ++m) {
      if constexpr (kSame<P, void>) {
        leave_partial(softmax[m], acc[m], own_query(m));
      } else {
        softmax[m].template finish<P>(head_, own_query(m), acc[m]);
      }
    }
  }

 private:
  static TACHY_DEVICE int lane() { return threadIdx.x % 32; }
  static TACHY_DEVICE int first_row() {
    return (C::kParts > 1 ? threadIdx.x / 32 % kWarps : threadIdx.x / 32) * C::kMTiles * 16;
  }
  static TACHY_DEVICE int first_slice() { return C::kParts > 1 ? threadIdx.x / 32 / kWarps * kOwnSlices : 0; }
  static TACHY_DEVICE int split() { return blockIdx.x % C::kSplits; }
  // Of the warp's tile m, this lane has it and the eighth after it.
  TACHY_DEVICE int own_query(int m) const { return first_ + first_row() + m * 16 + lane() / 4; }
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

  // Eight lanes take a row, and work out its address once. Rows past the `real` ones become zeros.
  template <int kCount, class RowAt>
  static TACHY_DEVICE void copy_rows(u32 to, int real, RowAt row_at) {
    const int first_column = threadIdx.x % 8 * 8;
    TACHY_UNROLL for (int first = 0; first < kCount; first += C::kThreads / 8) {
      const int row = first + threadIdx.x / 8;
      if (first + C::kThreads / 8 > kCount && row >= kCount) return;
      const bf16* from = row_at(row) + first_column;
      TACHY_UNROLL for (int column = 0; column < kSlices * 16; column += 64) {
        if (column + 64 > kSlices * 16 && first_column + column >= kSlices * 16) break;
        copy_async(to + row * kPitch + (first_column + column) * 2, from + column,
                   row < real && (column + 64 <= C::kDim || first_column + column < C::kDim));
      }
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
        copy_rows<C::kKeys>(stage(tile), end_ - j, [&](int row) { return head_.key(j + row); });
        copy_rows<C::kKeys>(stage(tile) + kTileBytes, end_ - j, [&](int row) { return head_.value(j + row); });
      }
    }
    commit_copies();
  }

  TACHY_DEVICE void load_queries(u32 (&slice)[C::kMTiles][4], int d) const {
    TACHY_UNROLL for (int m = 0; m < C::kMTiles; ++m) {
      load_matrices(slice[m], queries_ + (first_row() + m * 16 + lane() % 16) * kPitch + d * 32 + lane() / 16 * 16);
    }
  }

  TACHY_DEVICE void score(Scores (&scores)[C::kMTiles], Queries& queries, u32 keys) const {
    TACHY_UNROLL for (int d = 0; d < kSlices; ++d) {
      u32(&a)[C::kMTiles][4] = queries[C::kHoldsQueries ? d : 0];
      if (!C::kHoldsQueries) load_queries(a, d);
      TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
        u32 b[4];
        load_matrices(b, keys + (j + lane() / 16 * 8 + lane() % 8) * kPitch + d * 32 + lane() / 8 % 2 * 16);
        TACHY_UNROLL for (int m = 0; m < C::kMTiles; ++m) {
          mma<bf16>(reinterpret_cast<Four&>(scores[m][j / 2]), a[m], b[0], b[1]);
          mma<bf16>(reinterpret_cast<Four&>(scores[m][j / 2 + 4]), a[m], b[2], b[3]);
        }
      }
    }
  }

  TACHY_DEVICE void adjust(Scores& scores, int query, int first_key) const {
    TACHY_UNROLL for (int i = 0; i < C::kKeys / 2; ++i) {
      scores[i] = head_.adjusted(scores[i], query + i / 2 % 2 * 8, first_key + i / 4 * 8 + lane() % 4 * 2 + i % 2);
    }
  }

  TACHY_DEVICE void hide_unseen(Scores& scores, int query, int first_key) const {
    TACHY_UNROLL for (int row = 0; row < 2; ++row) {
      const int begin = head_.first_seen(query + 8 * row) - first_key;
      const int end = head_.end_seen(query + 8 * row) - first_key;
      if (begin <= 0 && end >= C::kKeys) continue;
      TACHY_UNROLL for (int i = 0; i < C::kKeys / 4; ++i) {
        const int j = i / 2 * 8 + lane() % 4 * 2 + i % 2;
        if (j < begin || j >= end) scores[i / 2 * 4 + 2 * row + i % 2] = minus_infinity();
      }
    }
  }

  TACHY_DEVICE void mix(Acc (&acc)[C::kMTiles], const Scores (&weights)[C::kMTiles], u32 values) const {
    TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
      u32 a[C::kMTiles][4];
      TACHY_UNROLL for (int m = 0; m < C::kMTiles; ++m) pack_weights(a[m], weights[m] + j / 2);
      TACHY_UNROLL for (int d = 0; d < kOwnSlices; ++d) {
        u32 b[4];
        load_matrices_transposed(b, values + (j + lane() % 16) * kPitch + (first_slice() + d) * 32 + lane() / 16 * 16);
        TACHY_UNROLL for (int m = 0; m < C::kMTiles; ++m) {
          mma<bf16>(reinterpret_cast<Four&>(acc[m][d * 8]), a[m], b[0], b[1]);
          if (d * 16 + 8 < C::kDim) mma<bf16>(reinterpret_cast<Four&>(acc[m][d * 8 + 4]), a[m], b[2], b[3]);
        }
      }
    }
  }

  TACHY_DEVICE void leave_partial(const OnlineSoftmax<C>& softmax, const Acc& acc, int query) const {
    TACHY_UNROLL for (int row = 0; row < 2; ++row) {
      const float total = row_sum(softmax.total[row]);
      if (query + 8 * row >= head_.queries) continue;
      auto* to = reinterpret_cast<float2*>(partial_result<C>(head_.args, query + 8 * row, split()));
      TACHY_UNROLL for (int i = 0; i < kOwnSlices * 2; ++i) {
        to[first_slice() * 8 + i * 4 + lane() % 4] = {acc[i * 4 + 2 * row], acc[i * 4 + 2 * row + 1]};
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
  let_next_start(args);
  AttentionMma<C, P>(args, shared_address(shared)).run();
}

}  // namespace tachy::device
