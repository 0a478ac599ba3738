// Keys and values on their way to Hopper's tensor cores, and attention's two products.
//
// Maps:     keys, values.
// Requires: kDim % 8 == 0, and rows aligned to 16 bytes.
// Layout:   Tiles are swizzled as in hopper.cuh. Scores and Acc are mma.cuh's C, and Weights its A.
// Turns:    They count the loads into a ring of kSlots: a tile of kKeys keys, its values, the next keys...
// Clusters: kShare blocks load a part of every tile each, for all.
#pragma once

#include "hopper.cuh"
#include "mma.cuh"
#include "online_softmax.cuh"

namespace tachy::device {

// A warpgroup's 64 queries.
template <class C>
struct QueryTile {
  static constexpr int kBoxes = ceil_div(C::kDim, 64);  // Tiles of 64 columns; those past the head are zeros.
  static constexpr int kSlices = ceil_div(C::kDim, 16);

  u8 boxes[kBoxes][64 * kRowBytes];

  // Starts copying the head's queries from `first` on.
  template <int kThreads>
  TACHY_DEVICE void load(const Head<C>& head, int first, u32 thread) {
    constexpr int kLanes = kThreads / 64;
    const int row = thread / kLanes;
    const bf16* from = head.query(first + row);
    TACHY_UNROLL for (int i = 0; i < 2 * kSlices; i += kLanes) {
      const int piece = i + thread % kLanes;
      if (piece >= 2 * kSlices) break;
      copy_async(shared_address(&boxes[piece / 8][row * kRowBytes + (piece ^ row) % 8 * 16]),
                 from + min(piece * 8, C::kDim - 8), piece * 8 < C::kDim);
    }
    commit_copies();
  }
};

// One thread fills it, and `kReaders` multiply.
template <class C, int kReaders>
class KeyRing {
  static constexpr int kBoxes = QueryTile<C>::kBoxes;
  static constexpr int kBoxBytes = C::kKeys * kRowBytes;

 public:
  using Slots = u8[C::kSlots][kBoxes * kBoxBytes];
  struct Barriers {
    u64 full[C::kSlots];
    u64 empty[C::kSlots];
  };
  using Acc = float[C::kDim / 2];
  using Scores = float[C::kKeys / 2];
  using Weights = u32[C::kKeys / 16][4];

  TACHY_DEVICE KeyRing(const Args& args, Slots& slots, Barriers& barriers)
      : args_(args), slots_(slots), barriers_(barriers) {}

  TACHY_DEVICE void init(int slot) const {
    full(slot).init(1);
    empty(slot).init(kReaders / 32 * C::kShare);
  }

  TACHY_DEVICE void fill(int turn, const Head<C>& head, int first_key) const {
    const int share = blockIdx.x % C::kShare * (C::kKeys / C::kShare);
    if (turn >= C::kSlots) empty(turn).wait(args_, turn / C::kSlots + 1);
    full(turn).arrive_expecting(kBoxes * kBoxBytes);
    const int row = head.sequence * args_.rows[1].bound + first_key + share;
    TACHY_UNROLL for (int box = 0; box < kBoxes; ++box) {
      const u32 to = slot(turn) + box * kBoxBytes + share * kRowBytes;
      const Box from{args_.maps[turn % 2], row, box * kRowBytes, head.key_head};
      C::kShare > 1 ? load_tile(to, full(turn), from, Keep::normally, (1 << C::kShare) - 1)
                    : load_tile(to, full(turn), from, Keep::normally);
    }
  }

  // The block must not end while others still signal its barriers.
  TACHY_DEVICE void drain(int turns) const {
    for (int last = max(turns - C::kSlots, 0); C::kShare > 1 && last < turns; ++last) {
      empty(last).wait(args_, last / C::kSlots);
    }
  }

  TACHY_DEVICE void acquire(int turn) const { full(turn).wait(args_, turn / C::kSlots); }

  // Values past the first `keys` may be NaN, which a weight of zero would not hide. `name` is a barrier's.
  TACHY_DEVICE void acquire_values(int turn, int keys, int name) const {
    acquire(turn);
    if (keys >= C::kKeys) return;
    auto* boxes = reinterpret_cast<uint4(*)[kBoxBytes / 16]>(slots_[turn % C::kSlots]);
    for (int i = keys * kRowBytes / 16 + threadIdx.x % kReaders; i < kBoxBytes / 16; i += kReaders) {
      TACHY_UNROLL for (int box = 0; box < kBoxes; ++box) boxes[box][i] = {};
    }
    publish_shared<kReaders>(name);
  }

  TACHY_DEVICE void start_scores(Scores& scores, const QueryTile<C>& queries, int turn) const {
    begin_wgmmas();
    TACHY_UNROLL for (int d = 0; d < QueryTile<C>::kSlices; ++d) {
      wgmma(scores, describe_tile(shared_address(&queries)) + (d / 4 * 64 * kRowBytes + d % 4 * 32) / 16,
            describe_tile(slot(turn)) + (d / 4 * kBoxBytes + d % 4 * 32) / 16, d > 0);
    }
    commit_wgmmas();
  }

  static TACHY_DEVICE void pack(Weights& weights, const Scores& scores) {
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) pack_weights(weights[j], scores + j * 8);
  }

  TACHY_DEVICE void start_values(Acc& acc, const Weights& weights, int turn) const {
    pin(acc);
    begin_wgmmas();
    TACHY_UNROLL for (int j = 0; j < C::kKeys / 16; ++j) {
      wgmma_transposed(acc, weights[j], describe_tile(slot(turn), kBoxBytes) + j * kRowBytes);
    }
    commit_wgmmas();
  }

  // Waits for the product that reads the slot of `turn`, though not for `kLater` ones, and frees that slot.
  template <int kLater, int N>
  TACHY_DEVICE void await(float (&product)[N], int turn) const {
    wait_for_wgmmas<kLater>();
    pin(product);
    if (threadIdx.x % 32 >= C::kShare) return;
    C::kShare > 1 ? empty(turn).arrive_in_block(threadIdx.x % 32) : empty(turn).arrive();
  }

 private:
  TACHY_DEVICE u32 slot(u32 turn) const { return shared_address(slots_[turn % C::kSlots]); }
  TACHY_DEVICE Barrier full(u32 turn) const { return {shared_address(&barriers_.full[turn % C::kSlots])}; }
  TACHY_DEVICE Barrier empty(u32 turn) const { return {shared_address(&barriers_.empty[turn % C::kSlots])}; }

  const Args& args_;
  Slots& slots_;
  Barriers& barriers_;
};

}  // namespace tachy::device
