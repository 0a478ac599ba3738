// Tilings of kernels/matmul_f32.cuh.
#include <bit>

#include "backends/cuda/families/matmul_task.h"

namespace tachy::cuda {
namespace {

// Tiling: a tile's rows and outputs.
Offers offer(const MatmulTask& task) {
  if (task.matmul.w_scales) return {};
  // A small product is over soonest on many blocks; a large one must use each weight several times.
  const bool small = task.rows <= kFewRows && element_count(task.matmul.w.shape) < (1 << 20);
  const int rows = small || task.rows == 1 ? 1 : task.rows <= kFewRows ? 4 : 8;
  for (const int outputs : {32, 64, 128}) {
    if (task.suits_fragments_of(outputs)) return {{{rows, outputs}}};
  }
  return {};
}

Launch write(const MatmulTask& task, const Tiling& tiling) {
  const int rows = tiling[0];
  const int outputs = tiling[1];
  const int64_t run = std::min({alignment(task.matmul.x, task.k), alignment(task.matmul.w, task.k),
                                alignment(task.matmul.x, task.block), int64_t{4}});
  // Many rows fill the GPU anyway, so their lanes go further between shuffles.
  const int64_t least_runs = task.rows > kFewRows ? 4 : 1;
  const auto lanes =
      static_cast<int>(std::clamp<size_t>(std::bit_ceil<size_t>(task.taps * task.k / run / least_runs), 4, 32));
  KernelWriter writer = task.writer({.grid = {task.row_tiles(rows), task.column_tiles(outputs)},
                                     .threads = std::min(outputs * task.results / 4 * lanes, 256)});
  writer.set({{"kRows", rows}, {"kOutputs", outputs}, {"kRun", run}, {"kLanes", lanes}, {"kUnroll", 8 / rows}});
  return std::move(writer).finish("matmul_f32");
}

}  // namespace

const Family kMatmulF32 = make_family<Matmul, offer, write>("matmul_f32");

}  // namespace tachy::cuda
