// Tilings of kernels/attention_mma.cuh.
#include <cmath>

#include "backends/cuda/families/attention_task.h"

namespace tachy::cuda {
namespace {

// A thread's registers for accumulators and queries; and for accumulators alone, with two tiles.
constexpr int kRegisters = 160;
constexpr int kTwoTileRegisters = 176;

struct Tiles {
  const AttentionTask& task;
  int query_tiles;
  int keys;
  int stages;
  int parts;
  int splits;
  int m_tiles;  // The tiles of one warp.

  int warps = query_tiles / m_tiles * parts;
  int64_t blocks = ceil_div(task.queries, 16 * query_tiles) * splits;  // Of one key head.
  int64_t padded_dim = round_up(task.dim, 16);
  int64_t shared_bytes = (16 * query_tiles + 2 * keys * stages) * (2 * padded_dim + 16);
  bool is_joined = parts * splits > 1;
  int64_t accumulators = m_tiles * (task.dim / parts + keys) / 2;  // A thread's, for outputs and scores.
  bool holds_queries = !is_joined && accumulators + m_tiles * padded_dim / 4 <= kRegisters;

  [[nodiscard]] bool is_valid() const {
    const bool is_crowded = splits > 1 && blocks * task.key_heads > 2 * task.multiprocessors;
    return query_tiles % m_tiles == 0 && warps >= 2 && warps <= 8 &&
           accumulators <= (m_tiles > 1 ? kTwoTileRegisters : kRegisters) && shared_bytes <= task.shared_limit() &&
           (!is_joined || task.dim % (16 * parts) == 0) && !is_crowded;
  }

  [[nodiscard]] int64_t blocks_each() const { return ceil_div(blocks * task.key_heads, task.multiprocessors); }
  // The blocks that a multiprocessor holds at once. Its registers hold eight such warps.
  [[nodiscard]] int64_t capacity() const {
    return std::min<int64_t>(task.gpu.architecture().shared_per_multiprocessor / (shared_bytes + 1024), 8 / warps);
  }

  // For caches and other attention that may be joined. Its unit is only good for ranking these tilings.
  [[nodiscard]] double cycles_with_joins() const {
    constexpr int64_t kUsualKeys = 2048;    // A conversation fills little of its cache.
    constexpr double kColumnsPerUnit = 64;  // Of one key, for one warp.
    constexpr int kCopyAsWarps = 2;         // Loading a key costs as much as so many warps.
    constexpr int kFewWarpsPerKey = 40;
    constexpr double kPerTile = 300;
    constexpr double kLoad = 200;  // The stages hide it.
    constexpr int kJoin = 3000;
    constexpr int kJoinPerSplit = 30;
    const int64_t seen =
        task.attention.causal ? std::min<int64_t>(task.attention.causal->window, kUsualKeys) : task.keys();
    const double work = task.dim * (std::max(warps, kSchedulers) + kCopyAsWarps) / kColumnsPerUnit * (1 + 1.0 / parts) +
                        (warps < kSchedulers && is_joined ? kFewWarpsPerKey : 0);
    const double per_key = work + (kPerTile + kLoad / stages) / keys;
    return blocks_each() * round_up(ceil_div(seen, splits), keys) * per_key +
           (is_joined ? kJoin + kJoinPerSplit * splits : 0);
  }

  // A tile of keys is bound by shared memory and by the busiest scheduler.
  [[nodiscard]] double cycles() const {
    constexpr double kSoftmaxPerKey = 5;
    constexpr double kSoftmaxPerTile = 100;
    constexpr double kCopiedPerCycle = 4;  // Elements, by one warp.
    constexpr double kWriteAsReads = 1.5;  // In shared memory.
    constexpr double kExposed = 0.5;       // Of the softmax of a scheduler's further warps; products hide the rest.
    constexpr double kWait = 200;          // For a tile; twice that with only two stages.
    constexpr double kPerWave = 2500;
    if (!task.is_plain()) return cycles_with_joins();
    const int64_t resident = std::min(blocks_each(), capacity());
    const int64_t sharers = ceil_div(resident * warps, kSchedulers);
    const int64_t elements = keys * padded_dim;
    const double products = m_tiles * elements / kElementsPerMma * kSchedulers * task.gpu.architecture().mma_cycles;
    const double softmax = m_tiles * (keys * kSoftmaxPerKey + kSoftmaxPerTile) + elements / kCopiedPerCycle / warps;
    const double rows = 2 * keys * (warps + kWriteAsReads) + (holds_queries ? 0 : 16 * query_tiles);
    const double shared = resident * rows * padded_dim * size_of(DType::bf16) / kSharedRate;
    const double issued = sharers * products + softmax + (sharers - 1) * softmax * kExposed;
    const double tile = std::sqrt(issued * issued + shared * shared) + (stages > 2 ? 1 : 2) * kWait;
    return ceil_div(blocks_each(), resident) * (ceil_div(task.keys(), keys) * tile + kPerWave);
  }
};

// Tiling: tiles of 16 queries, keys at a time, stages; perhaps the warps that share a tile and splits of the keys, or
// else the tiles of one warp.
Offers offer(const AttentionTask& task) {
  if (!task.suits_tensor_cores()) return {};
  std::vector<std::array<int, 3>> divisions{{1, 1, 1}};  // Parts, splits, and the tiles of one warp.
  if (task.is_plain()) divisions.push_back({1, 1, 2});
  for (const int parts : task.is_plain() ? std::vector<int>{} : std::vector{1, 2, 4, 8}) {
    for (const int splits : {1, 4, 8, 16, 32, 64}) {
      if (parts * splits > 1) divisions.push_back({parts, splits, 1});
    }
  }
  const std::vector<std::pair<int, int>> rings{{128, 3}, {128, 2}, {64, 5}, {64, 3}, {64, 2}, {48, 2},
                                               {32, 4},  {32, 3},  {32, 2}, {16, 4}, {16, 2}};
  Offers offers;
  for (const int query_tiles : {1, 2, 3, 4, 8}) {
    for (const auto& [keys, stages] : rings) {
      for (const auto& [parts, splits, m_tiles] : divisions) {
        const Tiles tiles{task, query_tiles, keys, stages, parts, splits, m_tiles};
        if (!tiles.is_valid()) continue;
        offers.push_back({{query_tiles, keys, stages, tiles.is_joined ? parts : 0, tiles.is_joined ? splits : 0,
                           m_tiles > 1 ? m_tiles : 0},
                          tiles.cycles()});
      }
    }
  }
  return offers;
}

Launch write(const AttentionTask& task, const Tiling& tiling) {
  const Tiles tiles{
      task, tiling[0], tiling[1], tiling[2], std::max(tiling[3], 1), std::max(tiling[4], 1), std::max(tiling[5], 1)};
  const std::vector<Launch::Address> partials(tiles.is_joined ? 1 : 0);
  KernelWriter writer = task.writer({.grid = {tiles.blocks},
                                     .threads = 32 * tiles.warps,
                                     .shared_bytes = tiles.shared_bytes,
                                     .pointers = partials,
                                     .would_crowd = task.is_plain() && tiles.blocks_each() < tiles.capacity()},
                                    !tiles.is_joined);
  writer.set({{"kKeys", tiles.keys},
              {"kStages", tiles.stages},
              {"kParts", tiles.parts},
              {"kSplits", tiles.splits},
              {"kMTiles", tiles.m_tiles},
              {"kHoldsQueries", tiles.holds_queries}});
  Launch attend = std::move(writer).finish("attention_mma");
  if (!tiles.is_joined) return attend;

  KernelWriter joiner = task.writer({.grid = {task.queries},
                                     .threads = static_cast<int>(round_up(task.dim / 2, 32)),
                                     .pointers = partials,
                                     .before = {std::move(attend)},
                                     .own_bytes = task.key_heads * task.queries * tiles.splits * (task.dim + 4) * 4});
  joiner.set({{"kSplits", tiles.splits}});
  return std::move(joiner).finish("join_splits");
}

}  // namespace

const Family kAttentionMma = make_family<Attention, offer, write>("attention_mma");

}  // namespace tachy::cuda
