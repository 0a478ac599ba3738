// Tilings of kernels/matmul_mma.cuh.
#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cuda/families/mma_tiles.h"

namespace tachy::cuda {
namespace {

// Offers that differ only in their warps and rings run much alike, and would crowd other tiles out of a tuning.
constexpr size_t kOffersOfATile = 5;
constexpr int kMostStages = 8;
// The row tiles of a band, which kernels/matmul_mma.cuh describes.
constexpr int kBand = 12;

// With the deepest ring that fits, and with those that leave room for more blocks, of this kernel or the next.
void add_rings(MmaTiles tiles, Offers& offers) {
  const MmaTask& task = tiles.task;
  const int64_t all_steps = task.taps * ceil_div(task.k_bytes, tiles.step_bytes);
  const bool has_idle_split = tiles.steps * (tiles.splits - 1) >= all_steps;
  const bool is_too_long = tiles.step_bytes > 1024 ||
                           (tiles.step_bytes > 128 * tiles.teams && tiles.step_bytes * tiles.splits > task.k_bytes);
  // Memory gives half lines at half its rate.
  const bool is_too_short = task.rows <= kFewRows && tiles.step_bytes < 128 && task.k_bytes > 64;
  if (has_idle_split || is_too_long || is_too_short) return;
  const int64_t most = task.most_shared;
  const int64_t for_two = task.native.shared_per_multiprocessor / 2 - 1024;
  int previous = 0;
  for (const int64_t room : {most, std::min(most, for_two), most / 2 - 1024}) {
    tiles.stages = static_cast<int>(std::min<int64_t>({room / tiles.stage_bytes(), tiles.steps, kMostStages}));
    if (tiles.stages == std::exchange(previous, tiles.stages)) continue;
    if (tiles.stages < std::min<int64_t>(tiles.steps, 2)) continue;
    const MmaTiles::Resources used = tiles.resources();
    if (used.rounds > 0) offers.push_back({tiles.tiling(), tiles.cycles(used)});
  }
}

// The best few ways to run a tile. A warp takes `n_tiles` times 8 rows of x, `m_tiles` times 16 rows of w, and `share`
// bytes of each step.
Offers offers_for(const MmaTask& task, int rows, int weight_rows, int splits) {
  const bool is_few = task.rows <= kFewRows;
  Offers offers;
  for (const int warps_x : {1, 2, 3, 4}) {
    const int n_tiles = rows / 8 / warps_x;
    if (rows % (8 * warps_x) != 0 || n_tiles > 12 || (warps_x > 1 && n_tiles < (is_few ? 2 : 4))) continue;
    for (const int m_tiles : {1, 2, 4}) {
      const int warps_w = weight_rows / 16 / m_tiles;
      if (warps_w == 0 || (m_tiles == 1 && !is_few && !task.is_packed && weight_rows > 32)) continue;
      for (const int teams : {1, 2, 4, 8}) {
        const int warps = warps_x * warps_w * teams;
        if (warps % 4 != 0 || warps > (teams > 1 ? 8 : 12)) continue;
        for (int share = task.is_packed ? 128 : 64; share <= 256; share *= 2) {
          add_rings({task, rows, weight_rows, warps_x, warps_w, teams, share * teams, 0, splits}, offers);
        }
      }
    }
  }
  std::ranges::stable_sort(offers, {}, &Offer::cycles);
  offers.resize(std::min(offers.size(), kOffersOfATile));
  return offers;
}

// A tile's rows. Of those that make equally many tiles, the taller ones would mostly add padding.
std::vector<int> heights(const MatmulTask& task) {
  std::vector<int> found;
  for (const int rows : {8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 96, 112, 128, 144, 160, 192, 256}) {
    const int64_t tiles = ceil_div(task.rows, rows);
    const bool is_tight = round_up(ceil_div(task.rows, tiles), rows > 128 ? 32 : rows > 24 ? 16 : 8) >= rows;
    const bool is_large_enough = task.rows <= kFewRows ? tiles <= (rows > 8 ? 4 : 1) : rows >= 64 || tiles <= 16;
    if (task.matmul.routing && !task.is_alone ? task.suits_tiles_of(rows) : is_tight && is_large_enough)
      found.push_back(rows);
  }
  return found;
}

// Tiling: a tile's rows of x and of w; the warps along each; teams; the bytes of x in a step; stages; split-K.
Offers offer(const MmaTask& task) {
  if (!task.suits_tensor_cores()) return {};
  Offers offers;
  for (const int weight_rows : {16, 32, 64, 128, 256}) {
    const int outputs = weight_rows / task.results;
    const int64_t column_tiles = task.column_tiles(outputs);
    if (!task.suits_fragments_of(outputs) || column_tiles > UINT16_MAX) continue;
    if (weight_rows > 16 && task.suits_fragments_of(outputs / 2) && task.column_tiles(outputs / 2) == column_tiles)
      continue;
    for (const int rows : heights(task)) {
      const int64_t tiles = task.row_tiles(rows) * column_tiles;
      for (const int splits : {1, 2, 3, 4, 6, 8}) {
        // A tile's splits wait for each other, so the GPU must hold them together, even beside another kernel.
        const bool can_split = tiles * splits <= 2 * task.multiprocessors && 2 * splits <= task.multiprocessors &&
                               tiles * splits * rows * weight_rows * 4 <= Launch::kMailboxBytes * task.multiprocessors;
        if (splits > 1 && !can_split) continue;
        std::ranges::copy(offers_for(task, rows, weight_rows, splits), std::back_inserter(offers));
      }
    }
  }
  return offers;
}

Launch write(const MmaTask& task, const Tiling& tiling) {
  const auto& [rows, weight_rows, warps_x, warps_w, teams, step_bytes, stages, splits] = tiling;
  const MmaTiles tiles{task, rows, weight_rows, warps_x, warps_w, teams, step_bytes, stages, splits};
  const MmaTiles::Resources used = tiles.resources();
  KernelWriter writer = task.writer({.grid = {tiles.row_tiles * splits, tiles.column_tiles},
                                     .threads = 32 * tiles.warps,
                                     .shared_bytes = used.shared_bytes,
                                     .would_crowd = tiles.would_crowd(used)});
  writer.set({{"kMailboxAt", writer.add_pointer({Launch::kMailbox})},
              {"kRows", rows},
              {"kOutputs", tiles.outputs},
              {"kWarpsX", warps_x},
              {"kWarpsW", warps_w},
              {"kTeams", teams},
              {"kStepBytes", step_bytes},
              {"kStages", stages},
              {"kSplits", splits},
              {"kSliceBytes", tiles.slice_bytes()},
              {"kRunBytes", tiles.run_bytes()},
              {"kScaleWords", tiles.scale_words()},
              {"kScalesAreAligned", tiles.scales_are_aligned()},
              {"kStageBytes", tiles.stage_bytes()},
              {"kWPiece", task.piece_bytes},
              {"kPrefetched", tiles.prefetched_steps()},
              {"kBand", tiles.row_tiles > kBand && !task.is_alone ? kBand : 0},
              {"kRounds", used.rounds},
              {"kEarly", used.loads_early}});
  return std::move(writer).finish("matmul_mma", used.by_registers);
}

}  // namespace

const Family kMatmulMma = make_family<Matmul, offer, write>("matmul_mma");

}  // namespace tachy::cuda
