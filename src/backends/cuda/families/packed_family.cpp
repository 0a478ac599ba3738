// Tilings of kernels/matmul_packed.cuh.
#include "backends/cuda/families/matmul_task.h"

namespace tachy::cuda {
namespace {

// With more, x is better shared through shared memory.
constexpr int64_t kMostRows = 8;

// In a lane's 16 bytes.
int64_t values_of(const MatmulTask& task) { return task.matmul.w.dtype == DType::e2m1 ? 32 : 16; }

struct Tiles {
  const MatmulTask& task;
  int weight_rows;
  int warps;
  int ahead;
  int resident;

  int outputs = weight_rows / task.results;
  int64_t blocks = task.column_tiles(outputs) * task.products;
  int64_t steps = ceil_div(task.k, 4 * values_of(task) * warps);
  int64_t shared_bytes = warps * task.rows * (weight_rows + 4) * 4;
  // For the ring and its addresses, the accumulators, x, and the rest.
  int64_t registers = (ahead * 6 + 2) * weight_rows / 8 + weight_rows / 4 + 32;
  // How many of them a thread would lack; the compiler can often do without a few.
  int64_t shortage = registers - std::min<int64_t>(kRegisterFile / (32 * warps * resident) / 8 * 8, 255);

  [[nodiscard]] double cycles() const {
    constexpr int kStepBytes = 64;  // A warp's, of one weight row.
    constexpr double kMemoryRate = 12;
    constexpr double kWeightRowsPerCycle = 8;  // For each of a lane's values.
    constexpr double kRowsPerCycle = 3;
    constexpr double kLatency = 60000;  // A multiprocessor's warps divide it.
    constexpr double kPerRefill = 500;
    constexpr int kPerWarp = 150;
    constexpr int kPerStepAhead = 700;
    constexpr int kIfShort = 1500;  // Of registers.
    const int64_t each = ceil_div(blocks, task.multiprocessors);
    const double memory = each * steps * warps * kStepBytes * weight_rows / kMemoryRate;
    const double products =
        each * steps * warps * values_of(task) * (weight_rows / kWeightRowsPerCycle + task.rows / kRowsPerCycle);
    const double latency = kLatency / (std::min<double>(each, resident) * warps) + kPerRefill * ceil_div(steps, ahead);
    return std::max(each > 1 ? memory : 0, products) + latency + kPerWarp * warps + kPerStepAhead * ahead +
           (shortage > 0 ? kIfShort : 0);
  }
};

// Tiling: a block's weight rows, its warps, the steps that each loads ahead, blocks on a multiprocessor.
Offers offer(const MatmulTask& task) {
  if (!task.matmul.w_scales) return {};
  if (task.rows > kMostRows) return {};
  if (!task.suits_tensor_cores() || !task.comes_in(values_of(task))) return {};
  Offers offers;
  for (const int weight_rows : {16, 32, 64}) {
    for (const int warps : {4, 8, 16}) {
      for (const int ahead : {1, 2, 4}) {
        for (int resident = 48 / warps; resident > 0; --resident) {
          const Tiles tiles{task, weight_rows, warps, ahead, resident};
          if (!task.suits_fragments_of(tiles.outputs) || ahead > tiles.steps) break;
          if (tiles.shortage > 12 || tiles.shared_bytes > task.shared_limit()) continue;
          offers.push_back({{weight_rows, warps, ahead, resident}, tiles.cycles()});
          if (tiles.shortage <= 0) break;
        }
      }
    }
  }
  return offers;
}

Launch write(const MatmulTask& task, const Tiling& tiling) {
  const Tiles tiles{task, tiling[0], tiling[1], tiling[2], tiling[3]};
  KernelWriter writer = task.writer({.grid = {task.column_tiles(tiles.outputs), task.products},
                                     .threads = 32 * tiles.warps,
                                     .shared_bytes = tiles.shared_bytes});
  writer.set({{"kRows", task.rows}, {"kOutputs", tiles.outputs}, {"kAhead", tiles.ahead}});
  return std::move(writer).finish("matmul_packed", tiles.resident);
}

}  // namespace

const Family kMatmulPacked = make_family<Matmul, offer, write>("matmul_packed");

}  // namespace tachy::cuda
