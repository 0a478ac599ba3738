// One tiling of kernels/matmul_mma.cuh: what it takes of a multiprocessor, and about how long.
#pragma once

#include "backends/cuda/families/matmul_task.h"

namespace tachy::cuda {

// What all of a step's tilings have in common.
struct MmaTask : MatmulTask {
  Architecture native = gpu.architecture();
  // The same on every GPU, so that all run the forms that have been tested.
  int64_t most_shared = native.portable().shared_per_block();
  Operands operands = epilogue_operands();
  // The bytes of x for one byte of w.
  int packing = !is_packed ? 1 : matmul.w.dtype == DType::e2m1 ? 4 : 2;
  // What one copy takes of w's row: NVFP4's rows may end in half of 16 bytes.
  int piece_bytes = is_packed && !comes_in(8 * packing) ? 8 : 16;
};

// The comments of the kernel's files say what these numbers are.
struct MmaTiles {
  const MmaTask& task;
  int rows;
  int weight_rows;
  int warps_x;
  int warps_w;
  int teams;
  int step_bytes;
  int stages;
  int splits;

  int warps = warps_x * warps_w * teams;
  int m_tiles = weight_rows / warps_w / 16;
  int n_tiles = rows / warps_x / 8;
  int outputs = weight_rows / task.results;
  int64_t row_tiles = task.row_tiles(rows);
  int64_t column_tiles = task.column_tiles(outputs);
  int64_t blocks = row_tiles * column_tiles * splits;
  int64_t steps = ceil_div(task.taps * ceil_div(task.k_bytes, step_bytes), splits);

  [[nodiscard]] Tiling tiling() const {
    return {rows, weight_rows, warps_x, warps_w, teams, step_bytes, stages, splits};
  }

  [[nodiscard]] int slice_bytes() const;
  [[nodiscard]] int run_bytes() const;
  [[nodiscard]] bool scales_are_aligned() const;
  [[nodiscard]] int scale_words() const;
  [[nodiscard]] int64_t stage_bytes() const;
  [[nodiscard]] int64_t prefetched_steps() const;

  // How the tiling uses a multiprocessor.
  struct Resources {
    int rounds = 0;  // 0 if it does not fit.
    bool loads_early = false;
    int64_t shared_bytes = 0;
    int by_registers = 0;  // The blocks that the registers hold at once,
    int64_t capacity = 0;  // and that shared memory does too.
  };
  [[nodiscard]] Resources resources() const;
  [[nodiscard]] double cycles(const Resources& used) const;
  // See `Launch::would_crowd`.
  [[nodiscard]] bool would_crowd(const Resources& used) const;

 private:
  // A block's cycles if a multiprocessor overlaps enough blocks to hide all latency; and if it has only this one.
  struct Block {
    double busy;
    double alone;
  };
  [[nodiscard]] Block block_cycles(const Resources& used) const;
  [[nodiscard]] int64_t blocks_each() const { return ceil_div(blocks, task.multiprocessors); }
};

}  // namespace tachy::cuda
