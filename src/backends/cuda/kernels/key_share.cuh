// Attention of a few queries over one block's share of the keys. The kernels that use it merge the blocks' results.
//
// Requires: kDim % 8 == 0; kKeys % 16 == 0, and kSplits * kKeys covers all keys. The block has at least eight warps,
// and
//           one for every 16 keys. A cache has one row of queries.
// Method:   A block takes 16 kTiles queries and kKeys keys. For the scores a warp holds 16 keys in registers; for the
//           values each of eight warps takes an eighth of the head, which is padded to a multiple of 64 columns.
// Layout:   Scores and accumulators are mma.cuh's C, with queries as rows.
// Ordering: The first of two segments, or what a cache held already, loads before the previous kernel ends, and all
// addresses are ready by then.
#pragma once

#include "attention.cuh"
#include "mma.cuh"

namespace tachy::device {

template <class C>
class KeyShare {
  static constexpr int kWidth = ceil_div(C::kDim, 64) * 64;
  static constexpr int kChunks = kWidth / 32;  // A lane takes eight neighbouring columns of each.
  static constexpr int kKeyWarps = C::kKeys / 16;
  static constexpr int kRowsAtOnce = C::kThreads / 8;  // Of a copy.

 public:
  static constexpr int kQueries = 16 * C::kTiles;
  static constexpr int kPairs = kWidth / 64;
  using Pairs = Pack<u32, kPairs>;  // Of bf16. Those of place l are the columns 64 i + 2 l and the next.

  // The paddings keep each array's readers out of each other's banks.
  struct Shared {
    bf16 values[C::kKeys][kWidth + 8];
    Pack<u32, 4> queries[C::kTiles * kChunks][2][32];  // Each lane's A of two products.
    bf16 weights[kQueries][C::kKeys + 8];
    Pack<float, ceil_div(kKeyWarps, 4) * 4> largest[kQueries];
    Pack<float, ceil_div(kKeyWarps, 4) * 4> totals[kQueries];
  };

  TACHY_DEVICE KeyShare(const Head<C>& head, Shared& shared, int first_query, int split)
      : head_(head),
        shared_(shared),
        first_query_(first_query),
        first_key_(head.first_seen(first_query) + split * C::kKeys) {}

  // Waits for the previous kernel, loads, and weighs.
  TACHY_DEVICE void start() {
    constexpr int kValueRounds = ceil_div(C::kKeys, kRowsAtOnce);
    constexpr int kQueryRounds = ceil_div(C::kTiles * kChunks, C::kThreads / 32);
    const int early = C::kSegments > 1 || C::kWindow > 0 ? head_.first_keys : 0;
    const bf16* keys[2];
    const bf16* values[kValueRounds];
    const bf16* queries[2 * kQueryRounds];
    TACHY_UNROLL for (int n = 0; n < 2; ++n) keys[n] = settled(head_.key(own_key(n)) + lane_ % 4 * 8);
    TACHY_UNROLL for (int i = 0; i < kValueRounds; ++i) values[i] = settled(head_.value(first_key_ + own_row(i)));
    TACHY_UNROLL for (int i = 0; i < 2 * kQueryRounds; ++i) {
      const int query = first_query_ + own_chunk(i / 2) / kChunks * 16 + i % 2 * 8 + lane_ / 4;
      queries[i] = settled(head_.query(query) + own_chunk(i / 2) % kChunks * 32 + lane_ % 4 * 8);
    }

    // Keys past the end repeat the last, and values there are zeros.
    const auto load_keys = [&] {
      TACHY_UNROLL for (int i = 0; i < 2 * kChunks; ++i) {
        if (is_in_head(i / 2 * 32, lane_ % 4 * 8, 32))
          keys_[i % 2][i / 2] = reinterpret_cast<const uint4*>(keys[i % 2])[i / 2 * 4];
      }
    };
    const auto load_values = [&](auto is_wanted) {
      TACHY_UNROLL for (int i = 0; i < kValueRounds; ++i) {
        const int j = first_key_ + own_row(i);
        if (own_row(i) < C::kKeys && is_wanted(j)) copy_row(shared_.values[own_row(i)], values[i], j < head_.keys);
      }
    };
    const int own_keys = first_key_ + warp_ * 16;
    const bool is_early = own_keys + 16 <= early;
    if (has_keys() && is_early) load_keys();
    TACHY_UNROLL for (int n = 0; n < 2; ++n) {
      if (C::kWindow > 0 && !is_early)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(keys[n] + lane_ % 4 * (C::kDim / 4 - 8)));
    }
    load_values([&](int j) { return j < early || j >= head_.keys; });
    wait_for_previous(head_.args);
    // Keys first: their registers wait for earlier loads, and so would wait for the queries too.
    if (has_keys() && !is_early && own_keys < head_.keys) load_keys();
    uint4 rows[2 * kQueryRounds] = {};
    TACHY_UNROLL for (int i = 0; i < 2 * kQueryRounds; ++i) {
      if (kWidth == C::kDim || own_chunk(i / 2) % kChunks * 32 + lane_ % 4 * 8 < C::kDim) {
        rows[i] = *reinterpret_cast<const uint4*>(queries[i]);
      }
    }
    if (first_key_ + C::kKeys > early) load_values([&](int j) { return j >= early && j < head_.keys; });
    commit_copies();
    TACHY_UNROLL for (int i = 0; i < kQueryRounds; ++i) {
      if (own_chunk(i) >= C::kTiles * kChunks) break;
      const uint4& top = rows[2 * i];
      const uint4& bottom = rows[2 * i + 1];
      shared_.queries[own_chunk(i)][0][lane_] = {top.x, bottom.x, top.y, bottom.y};
      shared_.queries[own_chunk(i)][1][lane_] = {top.z, bottom.z, top.w, bottom.w};
    }
    wait_for_copies<0>();
    __syncthreads();
    weigh();
  }

  // Some thread calls `take(query, its largest score in this share, the sum of its weights)` for each.
  template <class Take>
  TACHY_DEVICE void give_softmax(Take take) const {
    if (const u32 query = C::kThreads - 1 - threadIdx.x; query < kQueries) {
      take(query, largest(query), across_warps(shared_.totals[query], [](float a, float b) { return a + b; }));
    }
  }

  // The same with `take(query, place, pairs)`, for the 32 places of each weighted sum of values.
  template <class Take>
  TACHY_DEVICE void give_sums(Take take) const {
    if (C::kThreads > 256 && warp_ >= 8) return;
    float acc[C::kTiles][kPairs][4] = {};
    TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
      u32 weights[C::kTiles][4];
      TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
        load_matrices(weights[m], shared_address(&shared_.weights[m * 16 + lane_ % 16][j + lane_ / 16 * 8]));
      }
      TACHY_UNROLL for (int n = 0; n < kPairs; n += 2) {
        u32 values[4];
        const int column = (n + (n + 1 < kPairs ? lane_ / 16 : 0)) * 64 + warp_ * 8;
        load_matrices_transposed(values, shared_address(&shared_.values[j + lane_ % 16][column]));
        TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
          mma<bf16>(acc[m][n], weights[m], values[0], values[1]);
          if (n + 1 < kPairs) mma<bf16>(acc[m][n + 1], weights[m], values[2], values[3]);
        }
      }
    }
    TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) {
      Pairs pairs;
      TACHY_UNROLL for (int n = 0; n < kPairs; ++n) {
        pairs.at[n] = pair_to_bf16(acc[row / 2][n][row % 2 * 2], acc[row / 2][n][row % 2 * 2 + 1]);
      }
      take(row * 8 + lane_ / 4, warp_ * 4 + lane_ % 4, pairs);
    }
  }

 private:
  TACHY_DEVICE bool has_keys() const { return kKeyWarps * 32 == C::kThreads || warp_ < kKeyWarps; }
  TACHY_DEVICE int own_key(int n) const { return first_key_ + warp_ * 16 + n * 8 + lane_ / 4; }
  static TACHY_DEVICE u32 own_chunk(int round) { return round * C::kThreads / 32 + threadIdx.x / 32; }  // Of queries.
  static TACHY_DEVICE int own_row(int round) { return round * kRowsAtOnce + threadIdx.x / 8; }
  // Whether column `first + offset` is, for an offset below `range`.
  static TACHY_DEVICE bool is_in_head(int first, int offset, int range) {
    return first + range <= C::kDim || first + offset < C::kDim;
  }

  // Eight lanes take a row.
  static TACHY_DEVICE void copy_row(bf16* to, const bf16* from, bool real) {
    const int offset = threadIdx.x % 8 * 8;
    TACHY_UNROLL for (int first = 0; first < kWidth; first += 64) {
      copy_async(shared_address(to + first + offset), from + first + offset, real && is_in_head(first, offset, 64));
    }
  }

  template <class Row, class Combine>
  static TACHY_DEVICE float across_warps(Row row, Combine combine) {
    float all = row.at[0];
    TACHY_UNROLL for (int warp = 1; warp < kKeyWarps; ++warp) all = combine(all, row.at[warp]);
    return all;
  }

  TACHY_DEVICE float largest(int query) const {
    return across_warps(shared_.largest[query], [](float a, float b) { return fmaxf(a, b); });
  }

  // K is permuted (see mma.cuh): both operands take the columns as they lie in a lane.
  TACHY_DEVICE void score(float (&scores)[C::kTiles][2][4]) const {
    float odd[2][4] = {};  // One tile has too few independent sums to keep the tensor core busy.
    TACHY_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
      TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
        const Pack<u32, 4> first = shared_.queries[m * kChunks + chunk][0][lane_];
        const Pack<u32, 4> second = shared_.queries[m * kChunks + chunk][1][lane_];
        TACHY_UNROLL for (int n = 0; n < 2; ++n) {
          mma<bf16>(scores[m][n], first.at, keys_[n][chunk].x, keys_[n][chunk].y);
          mma<bf16>(C::kTiles == 1 ? odd[n] : scores[m][n], second.at, keys_[n][chunk].z, keys_[n][chunk].w);
        }
      }
    }
    TACHY_UNROLL for (int i = 0; i < (C::kTiles == 1 ? 8 : 0); ++i) scores[0][i / 4][i % 4] += odd[i / 4][i % 4];
  }

  // Leaves each query's weights, relative to its largest score in this block, in shared memory.
  TACHY_DEVICE void weigh() {
    float scores[C::kTiles][2][4] = {};
    if (has_keys()) {
      score(scores);
      TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) {
        const int query = row * 8 + lane_ / 4;
        float top = kNoScore;
        TACHY_UNROLL for (int i = 0; i < 4; ++i) {
          const int j = first_key_ + warp_ * 16 + i / 2 * 8 + lane_ % 4 * 2 + i % 2;
          float& own = scores[row / 2][i / 2][row % 2 * 2 + i % 2];
          own = j < head_.end_seen(first_query_ + query) ? own * C::kScaleLog2 : minus_infinity();
          top = fmaxf(top, own);
        }
        top = row_max(top);
        if (lane_ % 4 == 0) shared_.largest[query].at[warp_] = top;
      }
    }
    __syncthreads();
    if (has_keys()) {
      // All loads come first, since none may pass a store.
      float tops[2 * C::kTiles];
      TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) tops[row] = largest(row * 8 + lane_ / 4);
      float totals[2 * C::kTiles] = {};
      TACHY_UNROLL for (int i = 0; i < 4 * C::kTiles; ++i) {
        const int row = i / 2;
        const float low = exp2_rough(scores[row / 2][i % 2][row % 2 * 2] - tops[row]);
        const float high = exp2_rough(scores[row / 2][i % 2][row % 2 * 2 + 1] - tops[row]);
        bf16* to = &shared_.weights[row * 8 + lane_ / 4][warp_ * 16 + i % 2 * 8 + lane_ % 4 * 2];
        *reinterpret_cast<u32*>(to) = pair_to_bf16(low, high);
        totals[row] += low + high;
      }
      TACHY_UNROLL for (float& total : totals) total = row_sum(total);
      TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) {
        if (lane_ % 4 == 0) shared_.totals[row * 8 + lane_ / 4].at[warp_] = totals[row];
      }
    }
    __syncthreads();
  }

  const Head<C>& head_;
  Shared& shared_;
  int first_query_;
  int first_key_;
  int lane_ = threadIdx.x % 32;
  int warp_ = warp_index();
  uint4 keys_[2][kChunks] = {};
};

}  // namespace tachy::device
