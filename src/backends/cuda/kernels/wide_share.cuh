// The same as key_share.cuh, for 64 queries and on Hopper's wgmma.
//
// Requires: kDim is 128 or 256; kKeys % 16 == 0, kKeys <= kDim, and no mask. The block has two warpgroups.
// Method:   The first warpgroup finds the weights, and leaves them where the queries were. Then each takes half of the
//           values' columns.
// Layout:   Keys and values are tiles of 64 columns, swizzled as in hopper.cuh. The values' pieces of 16 bytes are
// dealt
//           out to the warpgroups in fours, so that a thread's sums are whole `Pairs`.
// Ordering: As key_share.cuh.
#pragma once

#include "key_ring.cuh"

namespace tachy::device {

template <class C>
class WideShare {
  static constexpr int kBoxes = C::kDim / 64;
  static constexpr int kBoxBytes = C::kKeys * kRowBytes;
  static constexpr int kRounds = ceil_div(C::kKeys, 32);  // Of a copy, in which eight lanes take a row.

 public:
  static constexpr int kQueries = 64;
  static constexpr int kPairs = kBoxes;
  using Pairs = Pack<u32, kPairs>;

  struct Shared {
    union {
      QueryTile<C> queries;
      Pack<u32, 4> weights[C::kKeys / 16][128];  // Each thread's A of one product.
    };
    u8 keys[kBoxes][kBoxBytes];
    u8 values[kBoxes][kBoxBytes];
  };

  TACHY_DEVICE WideShare(const Head<C>& head, Shared& shared, int first_query, int split)
      : head_(head), shared_(shared), first_query_(first_query), first_key_(split * C::kKeys) {}

  TACHY_DEVICE void start() {
    const int early = C::kSegments > 1 ? head_.first_keys : 0;
    const bf16* keys[kRounds];
    const bf16* values[kRounds];
    TACHY_UNROLL for (int i = 0; i < kRounds; ++i) {
      keys[i] = settled(head_.key(first_key_ + own_row(i)) + threadIdx.x % 8 * 8);
      values[i] = settled(head_.value(first_key_ + own_row(i)) + threadIdx.x % 8 * 8);
    }
    const auto load = [&](auto is_wanted) {
      TACHY_UNROLL for (int i = 0; i < kRounds; ++i) {
        const int j = first_key_ + own_row(i);
        if (own_row(i) < C::kKeys && is_wanted(j)) copy_row(own_row(i), keys[i], values[i], j < head_.keys);
      }
    };
    load([&](int j) { return j < early || j >= head_.keys; });
    wait_for_previous(head_.args);
    shared_.queries.template load<C::kThreads>(head_, first_query_, threadIdx.x);
    if (first_key_ + C::kKeys > early) load([&](int j) { return j >= early && j < head_.keys; });
    commit_copies();
    wait_for_copies<0>();
    publish_shared<C::kThreads>(0);
    if (warpgroup_ == 0) weigh();
    sync_threads<C::kThreads>(0);
  }

  template <class Take>
  TACHY_DEVICE void give_softmax(Take take) const {
    if (warpgroup_ > 0) return;
    const float totals[2] = {row_sum(softmax_.total[0]), row_sum(softmax_.total[1])};
    if (const u32 row = threadIdx.x % 4; row < 2) {
      take(own_query() + 8 * row, row == 0 ? softmax_.largest[0] : softmax_.largest[1],
           row == 0 ? totals[0] : totals[1]);
    }
  }

  template <class Take>
  TACHY_DEVICE void give_sums(Take take) const {
    Pack<u32, 4> weights[C::kKeys / 16];
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) weights[j] = shared_.weights[j][threadIdx.x % 128];
    float acc[C::kDim / 4];
    zero(acc);
    pin(acc);
    begin_wgmmas();
    const u64 values = describe_tile(shared_address(shared_.values[warpgroup_ * kBoxes / 2]), kBoxBytes);
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) wgmma_transposed(acc, weights[j].at, values + j * kRowBytes);
    commit_wgmmas();
    wait_for_wgmmas<0>();
    pin(acc);
    TACHY_UNROLL for (int message = 0; message < 8; ++message) {
      Pairs pairs;
      TACHY_UNROLL for (int i = 0; i < kPairs; ++i) {
        const float* pair = acc + 16 * i + 2 * message;
        pairs.at[i] = pair_to_bf16(pair[0], pair[1]);
      }
      take(own_query() + message % 2 * 8, warpgroup_ * 16 + message / 2 * 4 + threadIdx.x % 4, pairs);
    }
  }

 private:
  static TACHY_DEVICE int own_row(int round) { return round * 32 + threadIdx.x / 8; }
  static TACHY_DEVICE u32 own_query() { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

  TACHY_DEVICE void copy_row(u32 row, const bf16* key, const bf16* value, bool real) const {
    const u32 piece = threadIdx.x % 8;
    const auto at = [&](const u8* box, u32 place) {
      return shared_address(box) + row * kRowBytes + (place ^ row % 8) * 16;
    };
    TACHY_UNROLL for (int i = 0; i < kBoxes; ++i) {
      copy_async(at(shared_.keys[i], piece), key + 64 * i, real);
      copy_async(at(shared_.values[piece / 4 * kBoxes / 2 + i / 2], i % 2 * 4 + piece % 4), value + 64 * i, real);
    }
  }

  TACHY_DEVICE void weigh() {
    float scores[C::kKeys / 2];
    begin_wgmmas();
    TACHY_UNROLL for (int d = 0; d < C::kDim / 16; ++d) {
      wgmma(scores, describe_tile(shared_address(&shared_.queries)) + (d / 4 * 64 * kRowBytes + d % 4 * 32) / 16,
            describe_tile(shared_address(shared_.keys)) + (d / 4 * kBoxBytes + d % 4 * 32) / 16, d > 0);
    }
    commit_wgmmas();
    wait_for_wgmmas<0>();
    pin(scores);
    sync_threads<128>(1);
    softmax_.weigh(scores, head_.keys - first_key_);
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
      Pack<u32, 4> weights;
      pack_weights(weights.at, scores + 8 * j);
      shared_.weights[j][threadIdx.x] = weights;
    }
  }

  const Head<C>& head_;
  Shared& shared_;
  int first_query_;
  int first_key_;
  u32 warpgroup_ = static_cast<u32>(warp_index()) / 4;
  OnlineSoftmax<C> softmax_;
};

}  // namespace tachy::device
