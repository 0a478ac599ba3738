// The matmuls that every card runs.
#include <bit>

#include "backends/cuda/family.h"
#include "backends/cuda/matmul_shape.h"
#include "plan/epilogue.h"

namespace tachy::cuda {
namespace {

// Tiling: a tile's rows and outputs.
std::vector<Offer> offer_f32(const Task& task) {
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

Launch write_f32(const Task& task, const Tiling& tiling) {
  const MatmulShape shape(std::get<Matmul>(task.step.work));
  const int rows = tiling[0];
  const int outputs = tiling[1];
  const int64_t run = std::min({alignment(shape.matmul.x, shape.depth), alignment(shape.matmul.w, shape.depth),
                                alignment(shape.matmul.x, shape.block), int64_t{4}});
  // Many rows fill the card anyway, so their lanes go further between shuffles.
  const int64_t least_runs = shape.rows > kFewRows ? 4 : 1;
  const auto lanes =
      static_cast<int>(std::clamp<size_t>(std::bit_ceil<size_t>(shape.taps * shape.depth / run / least_runs), 4, 32));
  KernelWriter writer = shape.writer(task, {.grid = {shape.row_tiles(rows), shape.column_tiles(outputs)},
                                            .threads = std::min(outputs * shape.results / 4 * lanes, 256)});
  writer.set({{"kRows", rows}, {"kOutputs", outputs}, {"kRun", run}, {"kLanes", lanes}, {"kUnroll", 8 / rows}});
  return std::move(writer).finish("matmul_f32");
}

struct MmaTiling {
  int rows;
  int outputs;
  int warp_rows;
  int step_bytes;
  int stages;

  [[nodiscard]] int64_t shared_bytes(int results) const {
    const int weight_rows = outputs * results;
    return std::max(stages * (rows + weight_rows) * (step_bytes + 16), rows * (weight_rows + 8) * 4);
  }
};

std::vector<Offer> offer_mma(const Task& task) {
  const auto* matmul = std::get_if<Matmul>(&task.step.work);
  if (!matmul) return {};
  const MatmulShape shape(*matmul);
  if (!shape.suits_tensor_cores()) return {};
  std::vector<Offer> offers;
  for (const auto& [rows, weight_rows, warp_rows] : {std::array{16, 64, 1},
                                                     {32, 32, 2},
                                                     {32, 64, 2},
                                                     {64, 32, 4},
                                                     {64, 64, 2},
                                                     {64, 128, 2},
                                                     {64, 256, 1},
                                                     {128, 64, 4},
                                                     {128, 128, 2}}) {
    const int outputs = weight_rows / shape.results;
    if (outputs > 128 || !shape.suits_fragments_of(outputs) || !shape.suits_tiles_of(rows)) continue;
    if (rows * outputs / 256 * shape.epilogue_operands().by_element > 128) continue;
    for (const int step_bytes : {256, 128, 64}) {
      MmaTiling tiling{rows, outputs, warp_rows, step_bytes, 4};
      if (tiling.shared_bytes(shape.results) > task.shared_limit()) --tiling.stages;
      if (tiling.shared_bytes(shape.results) > task.shared_limit()) continue;
      const int64_t blocks = shape.row_tiles(rows) * shape.column_tiles(outputs);
      const double per_byte = std::max(rows * weight_rows / 2048.0, (rows + weight_rows) / 32.0) + 100.0 / step_bytes;
      offers.push_back(
          {{rows, outputs, warp_rows, step_bytes, tiling.stages},
           ceil_div(blocks, task.card.multiprocessors) * (shape.taps * shape.depth_bytes * per_byte + 2000)});
    }
  }
  return offers;
}

Launch write_mma(const Task& task, const Tiling& sizes) {
  const MatmulShape shape(std::get<Matmul>(task.step.work));
  const MmaTiling tiling{sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]};
  KernelWriter writer = shape.writer(task, {.grid = {shape.row_tiles(tiling.rows), shape.column_tiles(tiling.outputs)},
                                            .threads = 256,
                                            .shared_bytes = tiling.shared_bytes(shape.results)});
  writer.set({{"kRows", tiling.rows},
              {"kOutputs", tiling.outputs},
              {"kWarpRows", tiling.warp_rows},
              {"kStepBytes", tiling.step_bytes},
              {"kStages", tiling.stages}});
  return std::move(writer).finish("matmul_mma");
}

}  // namespace

const Family kMatmulF32{"matmul_f32", offer_f32, write_f32};
const Family kMatmulMma{"matmul_mma", offer_mma, write_mma};

}  // namespace tachy::cuda
