// Tilings of kernels/matmul_packed.cuh.
#include "backends/cuda/families/family.h"
#include "backends/cuda/families/matmul_shape.h"

namespace tachy::cuda {
namespace {

// With more, x is better shared through shared memory.
constexpr int64_t kMostRows = 8;
constexpr int64_t kRegisterFile = 1 << 16;

// In a lane's 16 bytes.
int64_t values_of(const MatmulShape& shape) { return shape.matmul.w.dtype == DType::e2m1 ? 32 : 16; }

struct Tiles {
  const MatmulShape& shape;
  int weight_rows;
  int warps;
  int ahead;
  int resident;

  int outputs = weight_rows / shape.results;
  int64_t blocks = shape.column_tiles(outputs) * shape.products;
  int64_t steps = ceil_div(shape.depth, 4 * values_of(shape) * warps);
  int64_t shared_bytes = warps * shape.rows * (weight_rows + 4) * 4;
  // For the ring and its addresses, the sums, x, and the rest.
  int64_t registers = (ahead * 6 + 2) * weight_rows / 8 + weight_rows / 4 + 32;
  // How many of them a thread would lack; the compiler can often do without a few.
  int64_t shortage = registers - std::min<int64_t>(kRegisterFile / (32 * warps * resident) / 8 * 8, 255);

  [[nodiscard]] double cycles(int multiprocessors) const {
    const auto each = static_cast<double>(ceil_div(blocks, multiprocessors));
    const double memory = each * steps * warps * 64 * weight_rows / 12;
    const double products = each * steps * warps * values_of(shape) * (weight_rows / 8.0 + shape.rows / 3.0);
    const double latency = 60000 / (std::min<double>(each, resident) * warps) + 500.0 * ceil_div(steps, ahead);
    return std::max(blocks > multiprocessors ? memory : 0, products) + latency + 150 * warps + 700 * ahead +
           (shortage > 0 ? 1500 : 0);
  }
};

// Tiling: a block's weight rows, its warps, the steps that each loads ahead, blocks on a multiprocessor.
std::vector<Offer> offer(const Task& task) {
  const auto* matmul = std::get_if<Matmul>(&task.step.work);
  if (!matmul || !matmul->w_scales) return {};
  const MatmulShape shape(*matmul);
  if (shape.rows > kMostRows) return {};
  if (!shape.suits_tensor_cores() || !shape.comes_in(values_of(shape))) return {};
  std::vector<Offer> offers;
  for (const int weight_rows : {16, 32, 64}) {
    for (const int warps : {4, 8, 16}) {
      for (const int ahead : {1, 2, 4}) {
        for (int resident = 48 / warps; resident > 0; --resident) {
          const Tiles tiles{shape, weight_rows, warps, ahead, resident};
          if (!shape.suits_fragments_of(tiles.outputs) || ahead > tiles.steps) break;
          if (tiles.shortage > 12 || tiles.shared_bytes > task.shared_limit()) continue;
          offers.push_back({{weight_rows, warps, ahead, resident}, tiles.cycles(task.gpu.multiprocessors)});
          if (tiles.shortage <= 0) break;
        }
      }
    }
  }
  return offers;
}

Launch write(const Task& task, const Tiling& tiling) {
  const MatmulShape shape(std::get<Matmul>(task.step.work));
  const Tiles tiles{shape, tiling[0], tiling[1], tiling[2], tiling[3]};
  KernelWriter writer = shape.writer(task, {.grid = {shape.column_tiles(tiles.outputs), shape.products},
                                            .threads = 32 * tiles.warps,
                                            .shared_bytes = tiles.shared_bytes});
  writer.set({{"kRows", shape.rows}, {"kOutputs", tiles.outputs}, {"kAhead", tiles.ahead}});
  return std::move(writer).finish("matmul_packed", tiles.resident);
}

}  // namespace

const Family kMatmulPacked{"matmul_packed", offer, write};

}  // namespace tachy::cuda
