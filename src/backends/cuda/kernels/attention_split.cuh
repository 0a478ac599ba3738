// Fused bf16 attention of few queries over many keys, on Hopper.
//
// Requires: kDim is 128 or 256; kSplits divides 8; kKeys % 16 == 0, kKeys <= 128, and kSplits * kKeys covers all keys.
// Bound:    Latency.
// Method:   A cluster takes 16 kTiles queries, and each of its blocks kKeys keys. For the scores a warp holds 16 keys
//           in registers; for the values it takes an eighth of the head. The blocks then deal out the queries, and each
//           merges its own queries' partial results in a fixed order.
// Ordering: The first of two segments loads before the previous kernel ends.
#pragma once

#include "attention.cuh"
#include "hopper.cuh"
#include "mma.cuh"

namespace tachy::device {

template <class C, class P>
class AttentionSplit {
  static constexpr int kWarps = 8;
  static constexpr int kQueries = 16 * C::kTiles;
  static constexpr int kOwn = kQueries / C::kSplits;
  static constexpr int kChunks = C::kDim / 32;  // A lane takes eight neighbouring columns of each.
  static constexpr int kPieces = C::kDim / 8;
  static constexpr int kWarpColumns = C::kDim / kWarps;

  // One query's result over one block's keys.
  struct alignas(16) Partial {
    bf16 sums[C::kDim];
    float largest;
    float total;
  };

 public:
  // The paddings keep each array's readers out of each other's banks.
  struct Shared {
    bf16 values[C::kKeys][C::kDim + 8];
    bf16 queries[kQueries][C::kDim + 32];
    bf16 weights[kQueries][C::kKeys + 8];
    float largest[kQueries][kWarps];
    float totals[kQueries][kWarps];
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

    const int early = C::kSegments > 1 ? head_.first_keys : 0;
    load_keys([&](int j) { return j < early || j >= head_.keys; });
    wait_for_previous(args_);
    TACHY_UNROLL for (int i = threadIdx.x; i < kQueries * kPieces; i += C::kThreads) {
      copy_async(shared_address(&shared_.queries[i / kPieces][i % kPieces * 8]),
                 head_.query(first_query_ + i / kPieces) + i % kPieces * 8, true);
    }
    if (first_key_ + C::kKeys > early) load_keys([&](int j) { return j >= early && j < head_.keys; });
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();

    weigh();
    sum_values();
    publish_shared<C::kThreads>(0);
    if (lane_ == 0 && warp_ < C::kSplits && warp_ != split_) {
      send(warp_, shared_address(shared_.inbox[split_]), delivered_, shared_address(shared_.outbox[warp_]),
           sizeof(shared_.inbox[0]));
    }
    delivered_.wait(args_, 0);
    signal_cluster();
    for (int own = warp_; own < kOwn; own += kWarps) merge(own);
    wait_for_cluster();  // Until then, this block's outbox may still be read.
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
      // The order of the terms of a product is free, so both operands take the columns as they lie in a lane.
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
      const float top = across_warps(shared_.largest[query], [](float a, float b) { return fmaxf(a, b); });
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

  TACHY_DEVICE Partial& partial(int query) const {
    return (query / kOwn == split_ ? shared_.inbox : shared_.outbox)[query / kOwn][query % kOwn];
  }

  TACHY_DEVICE void sum_values() const {
    if (const int query = C::kThreads - 1 - threadIdx.x; query < kQueries) {
      partial(query).largest = across_warps(shared_.largest[query], [](float a, float b) { return fmaxf(a, b); });
      partial(query).total = across_warps(shared_.totals[query], [](float a, float b) { return a + b; });
    }
    float sums[C::kTiles][kWarpColumns / 8][4] = {};
    TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
      u32 weights[C::kTiles][4];
      TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
        load_matrices(weights[m], shared_address(&shared_.weights[m * 16 + lane_ % 16][j + lane_ / 16 * 8]));
      }
      TACHY_UNROLL for (int n = 0; n < kWarpColumns / 8; n += 2) {
        u32 values[4];
        load_matrices_transposed(
            values, shared_address(&shared_.values[j + lane_ % 16][warp_ * kWarpColumns + n * 8 + lane_ / 16 * 8]));
        TACHY_UNROLL for (int m = 0; m < C::kTiles; ++m) {
          mma<bf16>(sums[m][n], weights[m], values[0], values[1]);
          mma<bf16>(sums[m][n + 1], weights[m], values[2], values[3]);
        }
      }
    }
    TACHY_UNROLL for (int row = 0; row < 2 * C::kTiles; ++row) {
      TACHY_UNROLL for (int n = 0; n < kWarpColumns / 8; ++n) {
        *reinterpret_cast<u32*>(&partial(row * 8 + lane_ / 4).sums[warp_ * kWarpColumns + n * 8 + lane_ % 4 * 2]) =
            pair_to_bf16(sums[row / 2][n][row % 2 * 2], sums[row / 2][n][row % 2 * 2 + 1]);
      }
    }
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
  int first_query_ = blockIdx.x / C::kSplits * kQueries;
  int first_key_ = split_ * C::kKeys;
  uint4 keys_[2][kChunks] = {};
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
