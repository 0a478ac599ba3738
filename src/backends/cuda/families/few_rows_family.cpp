// Tilings of kernels/matmul_few_rows.cuh.
#include "backends/cuda/families/matmul_task.h"

namespace tachy::cuda {
namespace {

struct Tiles {
  const MatmulTask& task;
  int splits;
  int tiles;
  int teams;
  int64_t stages;

  int64_t padded = round_up(task.rows, 8);
  int64_t steps = round_up(ceil_div(ceil_div(task.k_bytes, kRowBytes), splits), teams);
  int64_t runs_per_step = task.block > 0 ? ceil_div(kRowBytes, task.block) : 0;
  int64_t stage_bytes = (64 * tiles + padded) * kRowBytes;
  int64_t blocks = ceil_div(task.column_tiles(64 / task.results), tiles) * splits;  // Of one product.
  // For the accumulators of a batch's runs.
  int64_t spare_registers = std::array{128, 96, 0, 32}.at(tiles * teams - 1);

  [[nodiscard]] int64_t shared_bytes() const {
    const int64_t inbox = tiles * splits * teams * ceil_div(ceil_div(task.rows, 2), splits) * 512;
    const int64_t scales = std::max<int64_t>(steps * runs_per_step, 1) * padded * 4;
    return round_up(stages * stage_bytes + inbox + scales + (2 * stages + 1) * 8, 16);
  }

  // The steps that a team takes at a time. A ring that is refilled must free its stages early.
  [[nodiscard]] int64_t batch() const {
    int64_t batch = stages < steps ? 2 : std::min<int64_t>(steps / teams, 16);
    while (steps % (batch * teams) != 0 || stages % (batch * teams) != 0) --batch;
    return batch;
  }

  // The runs whose accumulators are in registers at once, waiting for their scales; 0 if the registers do not hold one.
  [[nodiscard]] int64_t runs_at_once() const {
    const int64_t runs = batch() * runs_per_step;
    int64_t count = std::min(runs, spare_registers / (padded / 2));
    while (count > 1 && runs % count != 0) --count;
    return task.block > 0 ? count : 1;
  }

  [[nodiscard]] double cycles() const {
    constexpr int kOneIdleIn = 33;      // Of the multiprocessors, with large clusters.
    constexpr double kEarlyRate = 200;  // Mostly hidden behind the kernels before.
    constexpr double kLateRate = 40;    // For x, and weights that refill the ring.
    constexpr double kOneWarpgroupFactor = 1.2;
    constexpr double kExchange = 400;  // Of split-K.
    constexpr double kPerRowSent = 8;
    constexpr double kPerRowKept = 2;
    const int usable = task.multiprocessors - (splits > 2 ? task.multiprocessors / kOneIdleIn : 0);
    const int64_t waves = ceil_div(blocks * task.products, usable);
    const double early = stages * tiles * kWgmmaM * kRowBytes / kEarlyRate;
    const double late = ((steps - stages) * tiles * kWgmmaM + steps * padded) * kRowBytes / kLateRate;
    const double products = steps * tiles * (kWgmmaM + padded) * (teams * tiles == 1 ? kOneWarpgroupFactor : 1);
    const double exchange =
        (splits > 1 ? kExchange : 0) + tiles * teams * padded * (splits > 1 ? kPerRowSent : kPerRowKept);
    return waves * (early + late + products + exchange);
  }
};

// Tiling: split-K, a block's tiles, the teams on a tile, stages.
Offers offer(const MatmulTask& task) {
  if (!task.architecture().wgmma) return {};
  if (task.rows > kFewRows || task.convolves || (task.matmul.routing && !task.is_alone)) return {};
  if (!task.suits_tensor_cores() || task.is_packed || !task.suits_fragments_of(64 / task.results)) return {};
  if (task.block % kRowBytes != 0 && kRowBytes % task.block != 0) return {};
  Offers offers;
  for (const int splits : {1, 2, 4, 8}) {
    if (splits > task.cluster_limit() || task.k_bytes <= splits / 2 * kRowBytes) break;
    for (const auto& [count, teams] : {std::pair{1, 1}, {1, 2}, {1, 4}, {2, 1}, {2, 2}}) {
      Tiles tiles{task, splits, count, teams, 0};
      int64_t previous = 0;
      for (const int64_t room : {task.shared_limit(), task.shared_limit() / 2 - 1024}) {
        tiles.stages = std::min<int64_t>(tiles.steps, 32);
        while (tiles.stages > 0 && tiles.shared_bytes() > room) tiles.stages -= teams;
        if (tiles.stages == std::exchange(previous, tiles.stages) || tiles.runs_at_once() == 0) continue;
        if (tiles.stages < std::min<int64_t>(tiles.steps, 4)) continue;
        offers.push_back({{splits, count, teams, static_cast<int>(tiles.stages)}, tiles.cycles()});
      }
    }
  }
  return offers;
}

Launch write(const MatmulTask& task, const Tiling& tiling) {
  const Tiles tiles{task, tiling[0], tiling[1], tiling[2], tiling[3]};
  KernelWriter writer =
      task.writer({.grid = {tiles.blocks, task.products},
                   .threads = 128 * tiles.tiles * tiles.teams + 32,
                   .cluster = tiles.splits,
                   .shared_bytes = tiles.shared_bytes(),
                   .maps = {{&task.matmul.x, static_cast<int>(tiles.padded)}, {&task.matmul.w, 64 / task.results}}});
  writer.set({{"kRows", task.rows},
              {"kSplits", tiles.splits},
              {"kTiles", tiles.tiles},
              {"kTeams", tiles.teams},
              {"kSteps", tiles.steps},
              {"kStages", tiles.stages},
              {"kBatch", tiles.batch()},
              {"kRunsAtOnce", tiles.runs_at_once()}});
  writer.add_wgmma(task.matmul.x.dtype, static_cast<int>(tiles.padded));
  return std::move(writer).finish("matmul_few_rows");
}

}  // namespace

const Family kMatmulFewRows = make_family<Matmul, offer, write>("matmul_few_rows");

}  // namespace tachy::cuda
