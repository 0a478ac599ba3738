// For routines that give each warp kWidth columns of a row of their first operand.
#pragma once

#include "common.cuh"

namespace tachy::device {

template <class C>
struct WarpRow {
  static constexpr int kEach = C::kColumns / C::kWidth;

  const Args& args;
  int lane = threadIdx.x % 32;
  u32 index = blockIdx.x * (C::kThreads / 32) + threadIdx.x / 32;

  // Waits for the previous kernel, and says whether the warp has any columns.
  TACHY_DEVICE bool start() const {
    let_next_start(args);
    const bool is_true_row = index / kEach < count(args.rows[0]);
    wait_for_previous(args);
    return is_true_row;
  }

  TACHY_DEVICE const float* x() const {
    return pointer<const float>(args, 0) + index / kEach * C::kStride + index % kEach * C::kWidth;
  }

  template <class T>
  TACHY_DEVICE T* result(int pointer_index) const {
    return pointer<T>(args, pointer_index) + i64{index} * (C::kResultColumns / kEach);
  }
};

}  // namespace tachy::device
