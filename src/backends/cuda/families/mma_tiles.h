// One tiling of kernels/matmul_mma.cuh: what it takes of a multiprocessor, and about how long.
#pragma once

#include "backends/cuda/families/matmul_shape.h"

namespace tachy::cuda {

// What all of a step's tilings have in common.
struct MmaProblem {
  explicit MmaProblem(const Task& task)
      : shape(std::get<Matmul>(task.step.work)),
        multiprocessors(task.gpu.multiprocessors),
        architecture(task.gpu.architecture()),
        shared_limit(architecture.portable().shared_per_block()) {}

  MatmulShape shape;
  int multiprocessors;
  Architecture architecture;
  int64_t shared_limit;  // The same on every GPU, so that all run the forms that have been tested.
  Operands operands = shape.epilogue_operands();
  // The bytes of x for one byte of w.
  int packing = !shape.is_packed ? 1 : shape.matmul.w.dtype == DType::e2m1 ? 4 : 2;
  // What one copy takes of w's row: NVFP4's rows may end in half of 16 bytes.
  int piece_bytes = shape.is_packed && !shape.comes_in(8 * packing) ? 8 : 16;
};

// The comments of the kernel's files say what these numbers are.
struct MmaTiles {
  const MmaProblem& problem;
  int rows;
  int weight_rows;
  int warps_x;
  int warps_w;
  int teams;
  int step_bytes;
  int stages;
  int splits;

  const MatmulShape& shape = problem.shape;
  int warps = warps_x * warps_w * teams;
  int down = weight_rows / warps_w / 16;
  int across = rows / warps_x / 8;
  int outputs = weight_rows / shape.results;
  int64_t row_tiles = shape.row_tiles(rows);
  int64_t column_tiles = shape.column_tiles(outputs);
  int64_t blocks = row_tiles * column_tiles * splits;
  int64_t steps = ceil_div(shape.taps * ceil_div(shape.depth_bytes, step_bytes), splits);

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
  [[nodiscard]] int64_t blocks_each() const { return ceil_div(blocks, problem.multiprocessors); }
};

}  // namespace tachy::cuda
