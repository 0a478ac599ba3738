// A stable counting sort by one block of 32 warps. Each warp takes a run of the choices twice: to count them, and, once
// the counts have become first rows, to place them.
#pragma once

#include "common.cuh"

namespace tachy::device {

template <class C>
TACHY_DEVICE void group(const Args& args) {
  extern __shared__ __align__(1024) u8 shared[];
  auto* tallies = reinterpret_cast<int(*)[C::kCount]>(shared);
  int* totals = tallies[32];
  int* starts = tallies[33];
  int* out = pointer<int>(args, 1);
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  let_next_start(args);
  const int choices = count(args.rows[0]) * C::kColumns;
  for (int index = lane; index < C::kCount; index += 32) tallies[warp][index] = 0;
  wait_for_previous(args);

  // Calls `body(choice, its group, how many of that group this warp has tallied before it)`.
  const auto tally = [&](auto body) {
    const int run = ceil_div(choices, C::kThreads) * 32;
#pragma unroll 4
    for (int choice = warp * run + lane; choice < (warp + 1) * run; choice += 32) {
      const int* row = pointer<const int>(args, 0) + choice / C::kColumns * C::kStride;
      const int index = choice < choices ? max(0, min(row[choice % C::kColumns], C::kCount - 1)) : -1;
      const u32 alike = __match_any_sync(~0U, index);
      __syncwarp();
      const int before = index < 0 ? 0 : tallies[warp][index] + __popc(alike & ((1U << lane) - 1));
      __syncwarp();
      if (index < 0) continue;
      if (alike >> lane == 1) tallies[warp][index] = before + 1;
      body(choice, index, before);
    }
    __syncthreads();
  };

  tally([](int, int, int) {});
  if (threadIdx.x < C::kCount) {
    int total = 0;
    for (int each = 0; each < 32; ++each) {
      const int own = tallies[each][threadIdx.x];
      tallies[each][threadIdx.x] = total;
      total += own;
    }
    totals[threadIdx.x] = total;
  }
  __syncthreads();
  if (threadIdx.x < C::kCount) {
    int start = 0;
    for (int index = 0; index < threadIdx.x; ++index) start += ceil_div(totals[index], C::kTile) * C::kTile;
    starts[threadIdx.x] = start;
    if (threadIdx.x == C::kCount - 1) out[0] = start + ceil_div(totals[threadIdx.x], C::kTile) * C::kTile;
  }
  for (int i = C::kSlots + threadIdx.x; i < C::kResultColumns; i += C::kThreads) out[i] = i < C::kGroups ? 0 : -1;
  __syncthreads();
  tally([&](int choice, int index, int before) {
    const int row = starts[index] + before;
    out[C::kSlots + choice] = row;
    out[C::kSources + row] = choice / C::kColumns;
    out[C::kGroups + row] = index;
  });
}

}  // namespace tachy::device
