// Tilings of kernels/matmul_f32.cuh.
#include <bit>

#include "backends/cuda/families/family.h"
#include "backends/cuda/families/matmul_shape.h"
#include "plan/epilogue.h"

namespace tachy::cuda {
namespace {

// Tiling: a tile's rows and outputs.
std::vector<Offer> offer(const Task& task) {
  const auto* matmul = std::get_if<Matmul>(&task.step.work);
  if (!matmul || matmul->w_scales) return {};
  const MatmulShape shape(*matmul);
  // A small product is over soonest on many blocks; a large one must use each weight several times.
  const bool small = shape.rows <= kFewRows && element_count(matmul->w.shape) < (1 << 20);
  const int rows = small || shape.rows == 1 ? 1 : shape.rows <= kFewRows ? 4 : 8;
  for (const int outputs : {32, 64, 128}) {
    if (shape.suits_fragments_of(outputs)) return {{{rows, outputs}}};
  }
  return {};
}

Launch write(const Task& task, const Tiling& tiling) {
  const MatmulShape shape(std::get<Matmul>(task.step.work));
  const int rows = tiling[0];
  const int outputs = tiling[1];
  const int64_t run = std::min({alignment(shape.matmul.x, shape.depth), alignment(shape.matmul.w, shape.depth),
                                alignment(shape.matmul.x, shape.block), int64_t{4}});
  // Many rows fill the GPU anyway, so their lanes go further between shuffles.
  const int64_t least_runs = shape.rows > kFewRows ? 4 : 1;
  const auto lanes =
      static_cast<int>(std::clamp<size_t>(std::bit_ceil<size_t>(shape.taps * shape.depth / run / least_runs), 4, 32));
  KernelWriter writer = shape.writer(task, {.grid = {shape.row_tiles(rows), shape.column_tiles(outputs)},
                                            .threads = std::min(outputs * shape.results / 4 * lanes, 256)});
  writer.set({{"kRows", rows}, {"kOutputs", outputs}, {"kRun", run}, {"kLanes", lanes}, {"kUnroll", 8 / rows}});
  return std::move(writer).finish("matmul_f32");
}

}  // namespace

const Family kMatmulF32{"matmul_f32", offer, write};

}  // namespace tachy::cuda
