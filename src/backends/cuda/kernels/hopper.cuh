// Hopper's instructions: barriers and flags, clusters, the copy engine (TMA) and warpgroup matmuls.
#pragma once

#include "common.cuh"

namespace tachy::device {

// An operand's tile has rows of this many bytes, and starts at a multiple of 1024. It is swizzled: a row's 16-byte
// piece p lies at p ^ row % 8.
inline constexpr int kRowBytes = 128;

TACHY_DEVICE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The same place in the shared memory of another block of the cluster.
TACHY_DEVICE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

TACHY_DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
// The same, but it orders no access to memory, and so waits for none.
TACHY_DEVICE void signal_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TACHY_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

template <int kThreads>
TACHY_DEVICE void sync_threads(int name) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}

// Counts towards that barrier without waiting.
template <int kThreads>
TACHY_DEVICE void signal_threads(int name) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}

// A word of global memory, by which one warp passes what it has written to a warp of any block.
struct Flag {
  u32* word;

  TACHY_DEVICE void raise() const {
    __syncwarp();
    if (threadIdx.x % 32 == 0) asm volatile("st.release.gpu.global.u32 [%0], 1;" ::"l"(word) : "memory");
  }

  // Waits until it is raised.
  TACHY_DEVICE void lower(const Args& args) const {
    wait_until(args, [&] {
      u32 raised;
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(raised) : "l"(word) : "memory");
      return raised != 0;
    });
    __syncwarp();
    if (threadIdx.x % 32 == 0) *word = 0;
  }
};

// A phase ends when its arrivals have come and the bytes that they announced have landed.
struct Barrier {
  u32 address;

  TACHY_DEVICE Barrier operator[](int index) const { return {address + 8 * index}; }

  TACHY_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  TACHY_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  TACHY_DEVICE void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank)) : "memory");
  }

  TACHY_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // For the end of phase number `phase`.
  TACHY_DEVICE void wait(const Args& args, int phase) const {
    // The first try itself waits a while, so the loop is rare, and stays out of the way of fetching instructions.
    if (__builtin_expect(!has_ended(phase), 0)) wait_until(args, [&] { return has_ended(phase); });
  }

 private:
  TACHY_DEVICE bool has_ended(int phase) const {
    u32 ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(address), "r"(phase & 1)
                 : "memory");
    return ended;
  }
};

// Makes the barriers that this thread has set up usable by the copy engine and, after a barrier, by other threads.
TACHY_DEVICE void fence_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Makes the block's new barriers usable by its threads, the copy engine and, if `kCluster`, the other blocks.
template <bool kCluster>
TACHY_DEVICE void publish_barriers() {
  fence_barriers();
  if constexpr (kCluster) {
    signal_cluster();
    wait_for_cluster();
  }
  __syncthreads();
}

// Writes one, two or four words to any block of the cluster, and counts their bytes on its `arrived`.
template <int N>
TACHY_DEVICE void send(u32 rank, u32 to, Barrier arrived, const Pack<u32, N>& words) {
#define TACHY_SEND(form, ...)                                                               \
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." form ", [%1];" \
               :                                                                            \
               : "r"(in_block(to, rank)), "r"(in_block(arrived.address, rank)), __VA_ARGS__ \
               : "memory")
  if constexpr (N == 1) {
    TACHY_SEND("b32 [%0], %2", "r"(words.at[0]));
  } else if constexpr (N == 2) {
    TACHY_SEND("v2.b32 [%0], {%2, %3}", "r"(words.at[0]), "r"(words.at[1]));
  } else {
    static_assert(N == 4);
    TACHY_SEND("v4.b32 [%0], {%2, %3, %4, %5}", "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3]));
  }
#undef TACHY_SEND
}

TACHY_DEVICE Pack<float, 4> receive(u32 rank, u32 from) {
  Pack<float, 4> four;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(four.at[0]), "=f"(four.at[1]), "=f"(four.at[2]), "=f"(four.at[3])
               : "r"(in_block(from, rank)));
  return four;
}

TACHY_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// L2's replacement policies.
enum class Keep : u64 { normally = 0x1000000000000000, briefly = 0x12F0000000000000 };

// Where a box starts in a map, whose matrix may be cut into heads.
struct Box {
  const TensorMap& map;
  int row;
  int byte;
  int head = 0;
};

// Starts copying a box to shared memory; what lies outside the matrix or the head arrives as zeros. With `blocks`, a
// mask of ranks, it goes to the same place and barrier in each of them.
TACHY_DEVICE void load_tile(u32 to, Barrier arrived, Box from, Keep keep) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&from.map), "r"(from.byte), "r"(from.row), "r"(from.head), "r"(arrived.address), "l"(static_cast<u64>(keep))
      : "memory");
}

TACHY_DEVICE void load_tile(u32 to, Barrier arrived, Box from, Keep keep, u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
      "l"(&from.map), "r"(from.byte), "r"(from.row), "r"(from.head), "r"(arrived.address), "h"(blocks),
      "l"(static_cast<u64>(keep))
      : "memory");
}

// In each group of 4 kRun rows, row 8 p + 2 q + e of the tile is row kRun q + 2 p + e of the box. As wgmma's b, it thus
// leaves each lane kRun neighbouring columns instead of two.
template <int kRun>
TACHY_DEVICE void load_permuted_tile(u32 to, Barrier arrived, Box from, Keep keep) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, 0, 0, 0, %3}], [%4], %5;" ::"r"(to),
      "l"(&from.map), "r"(from.byte), "r"(static_cast<u32>(from.row) / (4 * kRun)), "r"(arrived.address),
      "l"(static_cast<u64>(keep))
      : "memory");
}

template <int kRun>
TACHY_DEVICE void load_permuted_tile(u32 to, Barrier arrived, Box from, Keep keep, u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%2, 0, 0, 0, %3}], [%4], %5, %6;" ::"r"(to),
      "l"(&from.map), "r"(from.byte), "r"(static_cast<u32>(from.row) / (4 * kRun)), "r"(arrived.address), "h"(blocks),
      "l"(static_cast<u64>(keep))
      : "memory");
}

// Describes a tile to wgmma: 128-byte swizzle, and 1024 bytes from one group of eight rows to the next. A transposed
// operand goes on in further tiles, `next_tile` bytes apart. Adding n moves it on by 16 n bytes.
TACHY_DEVICE u64 describe_tile(u32 address, u32 next_tile = 16) {
  return u64{1} << 62 | u64{1024 / 16} << 32 | u64{next_tile / 16} << 16 | (address & 0x3FFFF) >> 4;
}

// After the next barrier, wgmmas and the copy engine may read what this thread has written to shared memory.
TACHY_DEVICE void fence_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int kThreads>
TACHY_DEVICE void publish_shared(int name) {
  fence_shared();
  sync_threads<kThreads>(name);
}

// Unless kRegisters is 0, the warpgroup that loads hands registers to the kGroups that multiply.
template <int kRegisters, int kGroups>
TACHY_DEVICE void give_up_registers() {
  constexpr int kAtStart = 512 / (kGroups + 1) / 8 * 8;
  constexpr int kLeft = kAtStart - kGroups * (kRegisters - kAtStart);
  if constexpr (kRegisters > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kLeft));
}

template <int kRegisters>
TACHY_DEVICE void take_registers() {
  if constexpr (kRegisters > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// The host writes out `wgmma(acc, a, b, accumulate)`, whose operand list depends on the width:
// acc[64, width] (+)= a[64, 32 bytes] b[width, 32 bytes]^T. Warp w holds rows 16 w to 16 w + 15, as mma.cuh's C.
// Its `a` is a described tile, or registers that hold those rows as mma.cuh's A.
// `wgmma_transposed(acc, a, b)` adds a[64, 16] b[16, width], with those rows of `a` in registers as mma.cuh's A.
TACHY_DEVICE void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TACHY_DEVICE void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kStillRunning>
TACHY_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// For a count below four that unrolling makes a constant.
TACHY_DEVICE void wait_for_wgmmas(int still_running) {
  if (still_running == 0) wait_for_wgmmas<0>();
  if (still_running == 1) wait_for_wgmmas<1>();
  if (still_running == 2) wait_for_wgmmas<2>();
  if (still_running == 3) wait_for_wgmmas<3>();
}

// `= {}` or a range-based loop would leave a long array in local memory until the assembler has looked at it, which
// then lets no two wgmmas overlap.
template <int N>
TACHY_DEVICE void zero(float (&acc)[N]) {
  TACHY_UNROLL for (int i = 0; i < N; ++i) acc[i] = 0;
}

// Stops the compiler from moving uses of these registers across the wgmmas that write them behind its back.
template <int N>
TACHY_DEVICE void pin(float (&acc)[N]) {
  TACHY_UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}

template <int N>
TACHY_DEVICE void pin(int (&acc)[N]) {
  TACHY_UNROLL for (int i = 0; i < N; ++i) asm volatile("" : "+r"(acc[i])::"memory");
}

}  // namespace tachy::device
