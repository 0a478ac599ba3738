// Tilings of kernels/matmul_wgmma.cuh.
#include "backends/cuda/families/matmul_task.h"

namespace tachy::cuda {
namespace {

constexpr int kBarrierBytes = 256;
// Addresses, counters and what an epilogue computes on the way.
constexpr int kOtherRegisters = 32;

struct Tiles {
  const MatmulTask& task;
  int groups;
  int outputs;
  int share_w;
  int share_x;
  int splits;
  int stages;

  int rows = kWgmmaM * groups;
  int weight_rows = outputs * task.results;
  int cluster = share_w * share_x * splits;
  int64_t stage_bytes = (rows + weight_rows) * kRowBytes;
  int64_t steps = ceil_div(task.taps * ceil_div(task.k_bytes, kRowBytes), splits);
  int64_t clusters = ceil_div(task.rows, rows* share_w) * ceil_div(task.column_tiles(outputs), share_x);
  int64_t at_once = std::max(task.multiprocessors_for(cluster) / cluster, 1);
  bool staged = splits > 1 || clusters <= at_once;  // Whether a block takes only one tile.
  // A fragment's columns. Fewer need fewer registers.
  int piece = outputs == 256 && (staged || task.suits_fragments_of(128))                ? 128
              : !staged && groups == 3 && outputs == 192 && task.suits_fragments_of(64) ? 64
                                                                                        : outputs;

  [[nodiscard]] int64_t shared_bytes() const { return stages * stage_bytes + kBarrierBytes; }

  // In a cluster's tiles; 0 for all. Routed rows share few weights, so their tiles run across.
  [[nodiscard]] int64_t band() const {
    constexpr int64_t kCachedBytes = 16 << 20;
    constexpr int64_t kLeastRows = 1536;  // With fewer, a wave of tiles would read more weights than it saves of x.
    if (task.matmul.routing) return 1;
    const int64_t bands = std::min(ceil_div(task.rows * task.k_bytes, kCachedBytes), task.rows / kLeastRows);
    return bands > 1 ? ceil_div(task.rows, bands * rows * share_w) : 0;
  }

  // The neighbouring columns that a thread finishes from its registers: 16 bytes of the widest result, where rows
  // allow.
  [[nodiscard]] int run() const {
    const int wanted = task.stores_f32() ? 4 : 8;
    const bool can_permute = !staged && !task.is_packed && piece % (4 * wanted) == 0 &&
                             outputs % (4 * wanted * share_w) == 0 && task.weights_come_in(4 * wanted);
    return can_permute ? wanted : 2;
  }

  // It measured as a loss without a cluster, and for two warpgroups that rescale their accumulators.
  [[nodiscard]] int skew() const {
    const bool gains = cluster > 1 && groups > (task.block > 0 ? 2 : 1);
    return gains && !staged && !task.is_packed && steps >= 2 * stages ? 2 : 0;
  }

  // A thread's registers when all warps have as many, and when the producer's warpgroup gives up its own.
  [[nodiscard]] int even_registers() const { return std::array{255, 168, 128}.at(groups - 1); }
  [[nodiscard]] int most_registers() const { return std::array{255, 232, 160}.at(groups - 1); }
  [[nodiscard]] int scaling_registers() const {
    return task.block == 0 ? 0 : task.is_integer ? 16 + weight_rows / 2 : 16;
  }
  [[nodiscard]] int acc_registers() const {
    const int expanding = task.is_packed ? 12 + 6 * static_cast<int>(ceil_div(weight_rows, 32 * groups)) : 0;
    return weight_rows / 2 + kOtherRegisters + scaling_registers() + expanding;
  }
  // One instruction must fit in the registers that a thread starts with.
  [[nodiscard]] int instructions() const { return weight_rows / 2 + kOtherRegisters > even_registers() ? 2 : 1; }
  [[nodiscard]] int operand_registers() const {
    const Operands operands = task.epilogue_operands();
    const int passes = static_cast<int>(ceil_div(4, splits));
    return static_cast<int>(round_up(outputs, 32) / 8) * (operands.by_column + passes * operands.by_element) +
           passes * (operands.by_row + 2);
  }

  [[nodiscard]] bool is_valid() const {
    const int64_t staged_bytes = rows * (round_up(weight_rows, 16) + 8) * 4;
    const int epilogue_registers = staged ? 0 : task.reports_saturation() ? 40 : 32;
    const int most_needed =
        acc_registers() + std::max(epilogue_registers - (task.is_integer ? 0 : scaling_registers()), 0);
    if (task.is_packed && (share_w > 1 || stages < 3)) return false;
    if (task.convolves && splits > 1) return false;
    if (task.is_alone || !task.suits_tiles_of(rows * share_w)) return false;
    return outputs % (8 * share_w) == 0 && rows % (8 * share_x) == 0 && task.suits_fragments_of(piece) &&
           most_needed <= most_registers() && stages >= std::min<int64_t>(3, steps) &&
           (!staged || staged_bytes <= stages * stage_bytes) && task.rows > rows * (share_w - 1) &&
           (splits == 1 || steps >= 4);
  }

  [[nodiscard]] double cycles() const {
    constexpr double kMultipliedPerCycle = 32;  // Accumulators, in one step.
    constexpr double kRescaleFactor = 0.8;      // What block scales add to that; warpgroups hide each other's.
    constexpr double kPerSharedRow = 1.2;
    constexpr double kPackedSize = 0.4;  // Of bf16's.
    constexpr double kL2Rate = 50;       // If all multiprocessors are busy,
    constexpr double kMostL2Rate = 56;   // and however few are.
    constexpr double kLoad = 1200;       // The stages hide it.
    constexpr double kLeastStep = 350;
    constexpr double kLeastPackedStep = 500;
    constexpr double kPerExpandedRow = 5;
    constexpr double kExchange = 1000;         // Of split-K.
    constexpr double kExchangedPerCycle = 24;  // Accumulators.
    constexpr double kEpilogue = 500;
    constexpr double kFinishedPerCycle = 8;
    constexpr int kPerClusterBlock = 200;
    const double busy = static_cast<double>(std::min(clusters, at_once) * cluster) / task.multiprocessors;
    const double area = rows * weight_rows;
    const double tensor = area / kMultipliedPerCycle * (task.block > 0 ? 1 + kRescaleFactor / groups : 1);
    const double shared = groups * (kWgmmaM + weight_rows) * kPerSharedRow;
    const double l2 = (1.0 * rows / share_x + (task.is_packed ? kPackedSize : 1) * weight_rows / share_w) * kRowBytes *
                      std::max(busy / kL2Rate, 1 / kMostL2Rate);
    const double least = task.is_packed ? kLeastPackedStep + kPerExpandedRow * weight_rows / groups : kLeastStep;
    const double step = std::max({tensor, shared, l2, kLoad / stages, least});
    const double exchange = splits > 1 ? kExchange + area / kExchangedPerCycle : 0;
    const double tile = steps * step + exchange + kEpilogue + area / splits / kFinishedPerCycle;
    return ceil_div(clusters, at_once) * tile + kPerClusterBlock * (cluster - 1);
  }
};

// Tiling: warpgroups, a tile's outputs, the blocks that share w and x, split-K, stages.
Offers offer(const MatmulTask& task) {
  if (!task.architecture().wgmma || !task.suits_tensor_cores() || task.block % kRowBytes != 0) return {};
  // matmul_mma expands these without a trip through shared memory.
  if (task.is_packed && task.rows <= kFewRows) return {};
  Offers offers;
  for (const int groups : {1, 2, 3}) {
    for (const int weight_rows : {48, 64, 72, 80, 96, 112, 128, 144, 160, 192, 256}) {
      for (const auto& [share_w, share_x] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}}) {
        for (const int splits : {1, 2, 3, 4}) {
          Tiles tiles{task, groups, weight_rows / task.results, share_w, share_x, splits, 0};
          if (tiles.cluster > task.cluster_limit()) continue;
          // A small ring leaves room for the next kernel's block to start early.
          int previous = 0;
          for (const int64_t room : {task.shared_limit(), task.shared_limit() / 2 - 1024}) {
            tiles.stages = static_cast<int>(std::min<int64_t>((room - kBarrierBytes) / tiles.stage_bytes, 12));
            if (tiles.stages == std::exchange(previous, tiles.stages) || !tiles.is_valid()) continue;
            offers.push_back({{groups, tiles.outputs, share_w, share_x, splits, tiles.stages}, tiles.cycles()});
          }
        }
      }
    }
  }
  return offers;
}

Launch write(const MatmulTask& task, const Tiling& tiling) {
  const Tiles tiles{task, tiling[0], tiling[1], tiling[2], tiling[3], tiling[4], tiling[5]};
  const std::array needs{
      tiles.acc_registers() + tiles.operand_registers(),
      std::max(tiles.acc_registers(), kOtherRegisters + 8 + tiles.piece / 4 + tiles.operand_registers())};
  const int loads_at = !tiles.staged || needs[1] > tiles.most_registers() ? 2
                       : needs[0] > tiles.most_registers()                ? 1
                                                                          : 0;
  const bool uneven = tiles.groups > 1 && (loads_at == 2 || needs.at(loads_at) > tiles.even_registers());
  std::vector<Launch::Map> maps{{&task.matmul.x, tiles.rows / tiles.share_x}};
  if (!task.is_packed) maps.push_back({&task.matmul.w, tiles.outputs / tiles.share_w, 1, tiles.run()});
  KernelWriter writer = task.writer({.grid = {tiles.clusters * tiles.cluster, 1},
                                     .threads = 128 * tiles.groups + (uneven ? 128 : 32),
                                     .cluster = tiles.cluster,
                                     .shared_bytes = tiles.shared_bytes(),
                                     .persistent = !tiles.staged,
                                     .maps = maps});
  writer.set({{"kGroups", tiles.groups},
              {"kOutputs", tiles.outputs},
              {"kShareW", tiles.share_w},
              {"kShareX", tiles.share_x},
              {"kSplits", tiles.splits},
              {"kStages", tiles.stages},
              {"kBand", tiles.band()},
              {"kStreamsWeights", task.rows <= 8 * tiles.rows},
              {"kStaged", tiles.staged},
              {"kPiece", tiles.piece},
              {"kRun", tiles.run()},
              {"kSkew", tiles.skew()},
              {"kLoadsAt", loads_at},
              {"kRegisters", uneven ? tiles.most_registers() : 0}});
  writer.add_wgmma(task.matmul.x.dtype, tiles.weight_rows, {tiles.instructions()});
  return std::move(writer).finish("matmul_wgmma");
}

}  // namespace

const Family kMatmulWgmma = make_family<Matmul, offer, write>("matmul_wgmma");

}  // namespace tachy::cuda
