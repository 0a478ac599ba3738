// Fused bf16 attention for any card from sm_80 on.
//
// Requires: kDim % 8 == 0, and rows aligned to 16 bytes. Heads are padded to a multiple of 16 with zeros.
// Method:   A warp takes 16 queries through all keys, kKeys at a time, from a ring that cp.async fills.
// Bound:    Shared memory: every warp reads all keys and values.
#pragma once

#include "mma.cuh"
#include "online_softmax.cuh"

namespace tachy::device {

template <class C, class P>
TACHY_DEVICE void attention_mma(const Args& args) {
  constexpr int kQueries = C::kThreads / 2;
  constexpr int kSlices = ceil_div(C::kDim, 16);
  constexpr int kPitch = kSlices * 32 + 16;  // The padding spreads a matrix's rows over all banks.
  constexpr int kTileBytes = C::kKeys * kPitch;
  extern __shared__ __align__(1024) u8 shared[];
  const u32 queries = shared_address(shared);
  const u32 ring = queries + kQueries * kPitch;
  const int lane = threadIdx.x % 32;

  let_next_start();
  const Head<C> head{args};
  const int first = blockIdx.x * kQueries;
  wait_for_previous(args);
  if (first >= head.queries) return;

  const auto load = [&](u32 to, int count, int real, auto row_at) {
#pragma unroll 4
    for (int i = threadIdx.x; i < count * kSlices * 2; i += C::kThreads) {
      const int row = i / (kSlices * 2);
      const int column = i % (kSlices * 2) * 8;
      copy_async(to + row * kPitch + column * 2, row_at(row) + min(column, C::kDim - 8),
                 row < real && column < C::kDim);
    }
  };
  const auto load_keys = [&](int tile) {
    const int j = tile * C::kKeys;
    const u32 stage = ring + tile % C::kStages * 2 * kTileBytes;
    if (j < head.keys) {
      load(stage, C::kKeys, head.keys - j, [&](int row) { return head.key(j + row); });
      load(stage + kTileBytes, C::kKeys, head.keys - j, [&](int row) { return head.value(j + row); });
    }
    commit_copies();
  };
  load(queries, kQueries, kQueries, [&](int row) { return head.query(first + row); });
  for (int tile = 0; tile < C::kStages - 1; ++tile) load_keys(tile);

  using Four = float[4];
  float sums[kSlices * 8] = {};
  OnlineSoftmax<C> softmax;
  for (int tile = 0; tile * C::kKeys < head.keys; ++tile) {
    wait_for_copies<C::kStages - 2>();
    __syncthreads();
    load_keys(tile + C::kStages - 1);
    const u32 keys = ring + tile % C::kStages * 2 * kTileBytes;
    u32 a[4];
    u32 b[4];

    float scores[C::kKeys / 2] = {};
    TACHY_UNROLL for (int d = 0; d < kSlices; ++d) {
      load_matrices(a, queries + (threadIdx.x / 32 * 16 + lane % 16) * kPitch + d * 32 + lane / 16 * 16);
      TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
        load_matrices(b, keys + (j + lane / 16 * 8 + lane % 8) * kPitch + d * 32 + lane / 8 % 2 * 16);
        mma<bf16>(reinterpret_cast<Four&>(scores[j / 2]), a, b[0], b[1]);
        mma<bf16>(reinterpret_cast<Four&>(scores[j / 2 + 4]), a, b[2], b[3]);
      }
    }
    softmax.update(scores, head.keys - tile * C::kKeys, sums);
    TACHY_UNROLL for (int j = 0; j < C::kKeys; j += 16) {
      pack_weights(a, scores + j / 2);
      TACHY_UNROLL for (int d = 0; d < kSlices; ++d) {
        load_matrices_transposed(b, keys + kTileBytes + (j + lane % 16) * kPitch + d * 32 + lane / 16 * 16);
        mma<bf16>(reinterpret_cast<Four&>(sums[d * 8]), a, b[0], b[1]);
        if (d * 16 + 8 < C::kDim) mma<bf16>(reinterpret_cast<Four&>(sums[d * 8 + 4]), a, b[2], b[3]);
      }
    }
  }

  softmax.template finish<P>(head, first + threadIdx.x / 32 * 16 + lane / 4, sums);
}

}  // namespace tachy::device
