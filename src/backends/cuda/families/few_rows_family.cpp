// Tilings of kernels/matmul_few_rows.cuh.
#include "backends/cuda/families/family.h"
#include "backends/cuda/families/matmul_shape.h"
#include "plan/epilogue.h"

namespace tachy::cuda {
namespace {

constexpr int kRowBytes = 128;

struct Tiles {
  const MatmulShape& shape;
  int splits;
  int tiles;
  int teams;
  int64_t stages;

  int64_t padded = round_up(shape.rows, 8);
  int64_t steps = round_up(ceil_div(ceil_div(shape.depth_bytes, kRowBytes), splits), teams);
  int64_t runs_per_step = shape.block > 0 ? ceil_div(kRowBytes, shape.block) : 0;
  int64_t stage_bytes = (64 * tiles + padded) * kRowBytes;
  int64_t blocks = ceil_div(shape.column_tiles(64 / shape.results), tiles) * splits;  // Of one product.
  // For the sums of a batch's runs.
  int64_t spare_registers = std::array{128, 96, 0, 32}.at(tiles * teams - 1);

  [[nodiscard]] int64_t shared_bytes() const {
    const int64_t inbox = tiles * splits * teams * ceil_div(ceil_div(shape.rows, 2), splits) * 512;
    const int64_t scales = std::max<int64_t>(steps * runs_per_step, 1) * padded * 4;
    return round_up(stages * stage_bytes + inbox + scales + (2 * stages + 1) * 8, 16);
  }

  // The steps that a team takes at a time. A ring that is refilled must free its stages early.
  [[nodiscard]] int64_t batch() const {
    int64_t batch = stages < steps ? 2 : std::min<int64_t>(steps / teams, 16);
    while (steps % (batch * teams) != 0 || stages % (batch * teams) != 0) --batch;
    return batch;
  }

  // The runs whose sums are in registers at once, waiting for their scales; 0 if the registers do not hold one.
  [[nodiscard]] int64_t runs_at_once() const {
    const int64_t runs = batch() * runs_per_step;
    int64_t count = std::min(runs, spare_registers / (padded / 2));
    while (count > 1 && runs % count != 0) --count;
    return shape.block > 0 ? count : 1;
  }

  [[nodiscard]] double cycles(int multiprocessors) const {
    const int usable = multiprocessors - (splits > 2 ? multiprocessors / 33 : 0);  // Large clusters leave some over.
    const auto waves = static_cast<double>(ceil_div(blocks * shape.products, usable));
    const double early = stages * tiles * 64.0 * kRowBytes / 200;  // Mostly hidden behind the kernels before.
    const double late = ((steps - stages) * tiles * 64.0 + steps * padded) * kRowBytes / 40;
    const double products = steps * tiles * (64.0 + padded) * (teams == 1 && tiles == 1 ? 1.2 : 1);
    const double exchange = (splits > 1 ? 400 : 0) + tiles * teams * padded * (splits > 1 ? 8.0 : 2.0);
    return waves * (early + late + products + exchange);
  }
};

// Tiling: splits of the depth, a block's tiles, the teams on a tile, stages.
std::vector<Offer> offer(const Task& task) {
  const auto* matmul = std::get_if<Matmul>(&task.step.work);
  if (!matmul || !task.architecture().wgmma) return {};
  const MatmulShape shape(*matmul);
  if (shape.rows > kFewRows || shape.convolves || (matmul->routing && !shape.is_alone)) return {};
  if (!shape.suits_tensor_cores() || shape.is_packed || !shape.suits_fragments_of(64 / shape.results)) return {};
  if (shape.block % kRowBytes != 0 && kRowBytes % shape.block != 0) return {};
  std::vector<Offer> offers;
  for (const int splits : {1, 2, 4, 8}) {
    if (splits > task.cluster_limit() || shape.depth_bytes <= splits / 2 * kRowBytes) break;
    for (const auto& [count, teams] : {std::pair{1, 1}, {1, 2}, {1, 4}, {2, 1}, {2, 2}}) {
      Tiles tiles{shape, splits, count, teams, 0};
      int64_t previous = 0;
      for (const int64_t room : {task.shared_limit(), task.shared_limit() / 2 - 1024}) {
        tiles.stages = std::min<int64_t>(tiles.steps, 32);
        while (tiles.stages > 0 && tiles.shared_bytes() > room) tiles.stages -= teams;
        if (tiles.stages == std::exchange(previous, tiles.stages) || tiles.runs_at_once() == 0) continue;
        if (tiles.stages < std::min<int64_t>(tiles.steps, 4)) continue;
        offers.push_back(
            {{splits, count, teams, static_cast<int>(tiles.stages)}, tiles.cycles(task.gpu.multiprocessors)});
      }
    }
  }
  return offers;
}

Launch write(const Task& task, const Tiling& tiling) {
  const MatmulShape shape(std::get<Matmul>(task.step.work));
  const Tiles tiles{shape, tiling[0], tiling[1], tiling[2], tiling[3]};
  KernelWriter writer = shape.writer(
      task, {.grid = {tiles.blocks, shape.products},
             .threads = 128 * tiles.tiles * tiles.teams + 32,
             .cluster = tiles.splits,
             .shared_bytes = tiles.shared_bytes(),
             .maps = {{&shape.matmul.x, static_cast<int>(tiles.padded)}, {&shape.matmul.w, 64 / shape.results}}});
  writer.set({{"kRows", shape.rows},
              {"kSplits", tiles.splits},
              {"kTiles", tiles.tiles},
              {"kTeams", tiles.teams},
              {"kSteps", tiles.steps},
              {"kStages", tiles.stages},
              {"kBatch", tiles.batch()},
              {"kRunsAtOnce", tiles.runs_at_once()}});
  writer.add_wgmma(shape.matmul.x.dtype, static_cast<int>(tiles.padded));
  return std::move(writer).finish("matmul_few_rows");
}

}  // namespace

const Family kMatmulFewRows{"matmul_few_rows", offer, write};

}  // namespace tachy::cuda
