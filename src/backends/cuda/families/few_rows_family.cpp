// Tilings of kernels/matmul_few_rows.cuh.
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cuda/families/matmul_task.h"

namespace tachy::cuda {
namespace {

constexpr int64_t kSlabBytes = kWgmmaM * kRowBytes;  // In one step.
constexpr int64_t kMostTileRows = 64;

struct Tiles {
  const MatmulTask& task;
  int splits;
  int slabs;
  int teams;
  int ring;  // In steps, of all teams.
  int row_tiles;
  int batch;

  int outputs = task.suits_fragments_of(kWgmmaM / task.results) ? kWgmmaM / task.results : kWgmmaM;
  int tiles = slabs * kWgmmaM / (outputs * task.results);
  int threads = 128 * slabs * teams;
  int stages = ring / (teams * batch);
  int64_t rows = ceil_div(task.rows, row_tiles);
  int64_t padded = round_up(rows, 8);
  int64_t all_steps = task.taps * ceil_div(task.k_bytes, kRowBytes);
  int64_t steps = ceil_div(all_steps, splits* teams);  // Of one team.
  int64_t batches = steps / batch;
  int64_t blocks = ceil_div(task.column_tiles(outputs), std::max(tiles, 1)) * splits;  // Of one tile of rows.
  int64_t all_blocks = blocks * row_tiles * task.products;
  // The bytes of K whose products have one scale.
  int64_t run = task.block > 0 ? std::gcd(task.block, batch* kRowBytes) : batch* kRowBytes;
  int64_t runs = steps * kRowBytes / run;
  int64_t own_rows = 2 * ceil_div(ceil_div(rows, 2), splits);
  int64_t inbox_bytes = slabs * splits * teams * own_rows * kWgmmaM * 4;
  int64_t weights_at =
      round_up(std::max<int64_t>(inbox_bytes - (stages < batches ? 0 : teams * batch * slabs * kSlabBytes), 0), 1024);

  [[nodiscard]] int64_t shared_bytes() const {
    const int64_t scales = teams * (task.block > 0 ? runs : 1) * padded * 4;
    return round_up(weights_at + ring * (slabs * kSlabBytes + padded * kRowBytes) + scales + 16 * teams * stages + 8,
                    16);
  }

  // The runs whose products are in registers at once, waiting for their scales.
  [[nodiscard]] int64_t runs_at_once() const {
    constexpr int64_t kRegisters = 32;
    const int64_t wanted = threads == 128 ? 2 : 1;  // No other warpgroup hides a lone one's waits.
    return std::min({std::max(kRegisters / (padded / 2), wanted), batch * kRowBytes / run, int64_t{4}});
  }

  // The results that a thread finishes.
  [[nodiscard]] int64_t finished() const { return round_up(ceil_div(own_rows * outputs * tiles, threads), 2); }

  [[nodiscard]] int64_t registers() const {
    constexpr int64_t kOthers = 16;
    const Operands operands = task.epilogue_operands();
    const auto own = static_cast<int64_t>(std::bit_ceil<uint64_t>(finished()));
    const int64_t held = std::min<int64_t>(own, 8) * operands.by_column + own * operands.by_element +
                         ceil_div(own, 8) * (operands.by_row + 2);
    return padded / 2 * (task.block > 0 ? 1 + runs_at_once() : 1) + 16 * batch + held + kOthers;
  }

  // The blocks that a multiprocessor's registers must hold. The fewer each takes, the sooner the next kernel starts.
  [[nodiscard]] int resident() const {
    constexpr int64_t kMargin = 14;  // The compiler can do with fewer than estimated, but not when they are this few.
    const int64_t tier = registers() + kMargin <= 64 ? 64 : registers() <= 128 ? 128 : 256;
    return registers() < 256 ? static_cast<int>(kRegisterFile / (tier * threads)) : 0;
  }

  [[nodiscard]] bool is_valid() const {
    const bool is_busy = (splits * teams - 2) * steps < all_steps;  // At most one team has nothing to multiply.
    return tiles > 0 && steps % batch == 0 && rows <= kMostTileRows && resident() > 0 && is_busy &&
           (row_tiles == 1 || rows > 8);
  }

  // The constants were fitted to 1,300 timings of 1 to 50 rows. What counts most is the time of one warpgroup.
  [[nodiscard]] double cycles() const {
    constexpr double kLateBytes = 7000;    // Of weights that are not there in time, in a cycle of the whole GPU.
    constexpr double kCopiedBytes = 6000;  // The same for those that several tiles of rows load,
    constexpr double kFreeCopies = 12e6;   // beyond so many.
    constexpr double kRoomyBytes = 130e3;  // Beyond this much shared memory, the next kernel starts late,
    constexpr double kCrowdedRate = 90;    // by a cycle for so many bytes.
    constexpr double kPerRun = 150;
    constexpr double kPerRefill = 1100;
    constexpr double kPerWave = 3000;
    constexpr double kExchange = 200;
    constexpr double kExchangeRate = 19;
    constexpr double kPerTerm = 8;  // Of the sums that a thread finishes.
    const auto each = static_cast<double>(ceil_div(all_blocks, task.multiprocessors_for(splits)));
    const auto capacity = static_cast<double>(
        std::min<int64_t>(resident(), task.architecture().shared_per_multiprocessor / (shared_bytes() + 1024)));
    const auto loaded = static_cast<double>(all_blocks * steps * teams * slabs * kSlabBytes);
    const double early = std::min(1.0, capacity / each) * stages / static_cast<double>(batches);
    const double weights = loaded / row_tiles * (1 - early) / kLateBytes +
                           (row_tiles > 1 ? std::max(loaded - kFreeCopies, 0.0) / kCopiedBytes : 0);
    const double scaling = task.block > 0 ? runs * padded * (task.is_integer ? 1.3 : 0.8) : 0;
    const double products = steps * 4 * std::max<int64_t>(padded / 2, 16) + scaling + runs * kPerRun;
    const double exchange = splits > 1 ? kExchange + each * inbox_bytes / kExchangeRate : 0;
    const double crowding = std::max(std::min(each, capacity) * shared_bytes() - kRoomyBytes, 0.0) / kCrowdedRate;
    return weights + products + exchange + crowding + finished() * splits * teams * task.results * kPerTerm +
           (ceil_div(batches, stages) - 1) * kPerRefill + (std::ceil(each / capacity) - 1) * kPerWave;
  }
};

// Tiling: split-K, slabs, teams, the ring's steps; then tiles of rows and the steps of a batch.
Offers offer(const MatmulTask& task) {
  if (!task.architecture().wgmma || task.rows > kFewRows || (task.matmul.routing && !task.is_alone)) return {};
  if (!task.suits_tensor_cores() || task.is_packed || (task.convolves && task.k_bytes % kRowBytes != 0)) return {};
  if (!task.suits_fragments_of(kWgmmaM / task.results) && !task.suits_fragments_of(kWgmmaM)) return {};
  Offers offers;
  for (const int splits : {1, 2, 4, 8}) {
    if (splits > task.cluster_limit() || task.taps * task.k_bytes <= splits / 2 * kRowBytes) break;
    for (const auto& [slabs, teams] : {std::pair{1, 1}, {1, 2}, {1, 4}, {2, 1}, {2, 2}}) {
      for (const int row_tiles : {1, 2, 3, 4, 6, 8}) {
        for (const int batch : {1, 2}) {
          const auto with = [&](int ring) { return Tiles{task, splits, slabs, teams, ring, row_tiles, batch}; };
          if (!with(0).is_valid()) continue;
          int previous = 0;
          for (const int64_t room : {task.shared_limit(), task.shared_limit() / 2 - 1024}) {
            int ring = static_cast<int>(std::min<int64_t>(with(0).steps * teams, 32));
            while (ring > 0 && with(ring).shared_bytes() > room) ring -= teams * batch;
            const Tiles tiles = with(ring);
            if (ring == std::exchange(previous, ring) || tiles.stages < std::min<int64_t>(tiles.batches, 2)) continue;
            offers.push_back({{splits, slabs, teams, ring, row_tiles, batch}, tiles.cycles()});
          }
        }
      }
    }
  }
  return offers;
}

Launch write(const MatmulTask& task, const Tiling& tiling) {
  const Tiles tiles{task, tiling[0], tiling[1], tiling[2], tiling[3], tiling[4], tiling[5]};
  KernelWriter writer =
      task.writer({.grid = {tiles.blocks, tiles.row_tiles * task.products},
                   .threads = tiles.threads,
                   .cluster = tiles.splits,
                   .shared_bytes = tiles.shared_bytes(),
                   .maps = {{&task.matmul.x, static_cast<int>(tiles.padded)}, {&task.matmul.w, tiles.outputs}}});
  writer.set({{"kRows", tiles.rows},
              {"kOutputs", tiles.outputs},
              {"kSplits", tiles.splits},
              {"kSlabs", tiles.slabs},
              {"kTeams", tiles.teams},
              {"kStages", tiles.stages},
              {"kBatches", tiles.batches},
              {"kBatch", tiles.batch},
              {"kRun", tiles.run},
              {"kRunsAtOnce", tiles.runs_at_once()},
              {"kWeightsAt", tiles.weights_at}});
  writer.add_wgmma(task.matmul.x.dtype, static_cast<int>(tiles.padded), {.from_registers = true});
  return std::move(writer).finish("matmul_few_rows", tiles.resident());
}

}  // namespace

const Family kMatmulFewRows = make_family<Matmul, offer, write>("matmul_few_rows");

}  // namespace tachy::cuda
