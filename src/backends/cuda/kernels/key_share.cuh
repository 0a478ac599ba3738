// Attention of a few queries over one block's share of the keys. The kernels that use it merge the blocks' results.
//
// Requires: kDim is 128 or 256; kKeys % 16 == 0, kKeys <= 128, and kSplits * kKeys covers all keys.
// Method:   A block of eight warps takes 16 kTiles queries and kKeys keys. For the scores a warp holds 16 keys in
//           registers; for the values it takes an eighth of the head.
// Layout:   Scores and accumulators are mma.cuh's C, with queries as rows.
// Ordering: The first of two segments loads before the previous kernel ends.
#pragma once

#include "attention.cuh"
#include "mma.cuh"

namespace tachy::device {

template <class C>
class KeyShare {
  static constexpr int kChunks = C::kDim / 32;  // A lane takes eight neighbouring columns of each.
  static constexpr int kPieces = C::kDim / 8;

 public:
  static constexpr int kWarps = 8;
  static constexpr int kQueries = 16 * C::kTiles;
  // Pair i of lane l in warp w is the columns 64 i + 8 w + 2 (l % 4) and the next.
  using Pairs = Pack<u32, C::kDim / 64>;

  // The paddings keep each array's readers out of each other's banks.
  struct Shared {
    bf16 values[C::kKeys][C::kDim + 8];
    bf16 queries[kQueries][C::kDim + 32];
    bf16 weights[kQueries][C::kKeys + 8];
    float largest[kQueries][kWarps];
    float totals[kQueries][kWarps];
  };

  TACHY_DEVICE KeyShare(const Head<C>& head, Shared& shared, int first_query, int split)
      : head_(head), shared_(shared), first_query_(first_query), first_key_(split * C::kKeys) {}

  // Waits for the previous kernel, loads, and weighs.
  TACHY_DEVICE void start() {
    const int early = C::kSegments > 1 ? head_.first_keys : 0;
    load_keys([&](int j) { return j < early || j >= head_.keys; });
    wait_for_previous(head_.args);
    TACHY_UNROLL for (int i = threadIdx.x; i < kQueries * kPieces; i += C::kThreads) {
      copy_async(shared_address(&shared_.queries[i / kPieces][i % kPieces * 8]),
                 head_.query(first_query_ + i / kPieces) + i % kPieces * 8, true);
    }
    if (first_key_ + C::kKeys > early) load_keys([&](int j) { return j >= early && j < head_.keys; });
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
    weigh();
  }

  // A query's largest score in this share, and the sum of its weights.
  TACHY_DEVICE float largest(int query) const {
    return across_warps(shared_.largest[query], [](float a, float b) { return fmaxf(a, b); });
  }
  TACHY_DEVICE float total(int query) const {
    return across_warps(shared_.totals[query], [](float a, float b) { return a + b; });
  }

  // Calls `take(query, pairs)` with this thread's part of each weighted sum of values, in bf16.
  template <class Take>
  TACHY_DEVICE void sum_values(Take take) const {
    constexpr int kPairs = C::kDim / 64;
    float acc[C::kTiles][kPairs][4] = {};
    TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
      u32 weights[C::kTiles][4];
      TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
        load_matrices(weights[m], shared_address(&shared_.weights[m * 16 + lane_ % 16][j + lane_ / 16 * 8]));
      }
      TACHY_UNROLL for (int n = 0; n < kPairs; n += 2) {
        u32 values[4];
        load_matrices_transposed(values,
                                 shared_address(&shared_.values[j + lane_ % 16][(n + lane_ / 16) * 64 + warp_ * 8]));
        TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
          mma<bf16>(acc[m][n], weights[m], values[0], values[1]);
          mma<bf16>(acc[m][n + 1], weights[m], values[2], values[3]);
        }
      }
    }
    TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) {
      Pairs pairs;
      TACHY_UNROLL for (int n = 0; n < kPairs; ++n) {
        pairs.at[n] = pair_to_bf16(acc[row / 2][n][row % 2 * 2], acc[row / 2][n][row % 2 * 2 + 1]);
      }
      take(row * 8 + lane_ / 4, pairs);
    }
  }

 private:
  TACHY_DEVICE bool has_keys() const { return warp_ * 16 < C::kKeys; }

  // Loads the keys and values that `wanted` picks; those past the end are zeros.
  template <class Wanted>
  TACHY_DEVICE void load_keys(Wanted wanted) {
    TACHY_UNROLL for (int n = 0; n < 2; ++n) {
      const int j = first_key_ + warp_ * 16 + n * 8 + lane_ / 4;
      if (!has_keys() || !wanted(j) || j >= head_.keys) continue;
      const auto* from = reinterpret_cast<const uint4*>(head_.key(j)) + lane_ % 4;
      TACHY_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) keys_[n][chunk] = from[chunk * 4];
    }
#pragma unroll 2
    for (int row = threadIdx.x / 8; row < C::kKeys; row += C::kThreads / 8) {
      const int j = first_key_ + row;
      if (!wanted(j)) continue;
      const bf16* from = head_.value(j);
      TACHY_UNROLL for (int i = 0; i < C::kDim; i += 64) {
        const int column = i + threadIdx.x % 8 * 8;
        copy_async(shared_address(&shared_.values[row][column]), from + column, j < head_.keys);
      }
    }
  }

  template <class Combine>
  TACHY_DEVICE float across_warps(const float (&row)[kWarps], Combine combine) const {
    float all = row[0];
    TACHY_UNROLL for (int warp = 1; warp < C::kKeys / 16; ++warp) all = combine(all, row[warp]);
    return all;
  }

  // Leaves each query's weights, relative to its largest score in this block, in shared memory.
  TACHY_DEVICE void weigh() {
    float scores[C::kTiles][2][4] = {};
    if (has_keys()) {
      // K is permuted (see mma.cuh): both operands take the columns as they lie in a lane.
      float odd[C::kTiles][2][4] = {};
      TACHY_UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
        TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
          const auto load = [&](int row) {
            return *reinterpret_cast<const uint4*>(
                &shared_.queries[m * 16 + row + lane_ / 4][chunk * 32 + lane_ % 4 * 8]);
          };
          const uint4 top = load(0);
          const uint4 bottom = load(8);
          TACHY_UNROLL for (int n = 0; n < 2; ++n) {
            mma<bf16>(scores[m][n], {top.x, bottom.x, top.y, bottom.y}, keys_[n][chunk].x, keys_[n][chunk].y);
            mma<bf16>(odd[m][n], {top.z, bottom.z, top.w, bottom.w}, keys_[n][chunk].z, keys_[n][chunk].w);
          }
        }
      }
      TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) {
        float top = kNoScore;
        TACHY_UNROLL for (int i = 0; i < 4; ++i) {
          const int j = first_key_ + warp_ * 16 + i / 2 * 8 + lane_ % 4 * 2 + i % 2;
          float& score = scores[row / 2][i / 2][row % 2 * 2 + i % 2];
          score =
              j < head_.keys ? (score + odd[row / 2][i / 2][row % 2 * 2 + i % 2]) * C::kScaleLog2 : minus_infinity();
          top = fmaxf(top, score);
        }
        top = row_max(top);
        if (lane_ % 4 == 0) shared_.largest[row * 8 + lane_ / 4][warp_] = top;
      }
    }
    __syncthreads();
    TACHY_UNROLL for (int row = 0; row < (has_keys() ? 2 * C::kTiles : 0); ++row) {
      const int query = row * 8 + lane_ / 4;
      const float top = largest(query);
      float total = 0;
      TACHY_UNROLL for (int n = 0; n < 2; ++n) {
        const float low = exp2_rough(scores[row / 2][n][row % 2 * 2] - top);
        const float high = exp2_rough(scores[row / 2][n][row % 2 * 2 + 1] - top);
        *reinterpret_cast<u32*>(&shared_.weights[query][warp_ * 16 + n * 8 + lane_ % 4 * 2]) = pair_to_bf16(low, high);
        total += low + high;
      }
      total = row_sum(total);
      if (lane_ % 4 == 0) shared_.totals[query][warp_] = total;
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
