// Tilings of kernels/attention_mma.cuh.
#include <cmath>

#include "backends/cuda/families/attention_shape.h"
#include "backends/cuda/families/family.h"

namespace tachy::cuda {
namespace {

struct Tiles {
  const AttentionShape& shape;
  int query_tiles;
  int keys;
  int stages;
  int parts;
  int splits;
  int down;  // The tiles of one warp.

  int warps = query_tiles / down * parts;
  int64_t blocks = ceil_div(shape.queries, 16 * query_tiles) * splits;  // Of one key head.
  int64_t padded_dim = round_up(shape.dim, 16);
  int64_t shared_bytes = (16 * query_tiles + 2 * keys * stages) * (2 * padded_dim + 16);
  bool is_joined = parts * splits > 1;
  int64_t accumulators = down * (shape.dim / parts + keys) / 2;  // A thread's, for sums and scores.
  bool holds_queries = !is_joined && accumulators + down * padded_dim / 4 <= 160;

  [[nodiscard]] bool is_valid(const Task& task) const {
    const bool is_crowded = splits > 1 && blocks * shape.key_heads > 2 * task.gpu.multiprocessors;
    return query_tiles % down == 0 && warps >= 2 && warps <= 8 && accumulators <= (down > 1 ? 176 : 160) &&
           shared_bytes <= task.shared_limit() && (!is_joined || shape.dim % (16 * parts) == 0) && !is_crowded;
  }

  [[nodiscard]] int64_t blocks_each(const Gpu& gpu) const {
    return ceil_div(blocks * shape.key_heads, gpu.multiprocessors);
  }
  // The blocks that a multiprocessor holds at once. Its registers hold eight such warps.
  [[nodiscard]] int64_t capacity(const Gpu& gpu) const {
    return std::min<int64_t>(gpu.architecture().shared_per_multiprocessor / (shared_bytes + 1024), 8 / warps);
  }

  // For caches and other attention that may be joined. Its unit is only good for ranking these tilings.
  [[nodiscard]] double cycles_with_joins(int multiprocessors) const {
    // A conversation fills little of its cache.
    const int64_t seen =
        shape.attention.causal ? std::min<int64_t>(shape.attention.causal->window, 2048) : shape.keys();
    const double work =
        shape.dim * (std::max(warps, 4) + 2) / 64.0 * (1 + 1.0 / parts) + (warps < 4 ? 40 * is_joined : 0);
    const double per_key = work + (300.0 + 200.0 / stages) / keys;
    return ceil_div(blocks * shape.key_heads, multiprocessors) * round_up(ceil_div(seen, splits), keys) * per_key +
           (is_joined ? 3000 + 30 * splits : 0);
  }

  // A multiprocessor's tile of keys takes as long as its shared memory, at 128 bytes a cycle, or as its busiest
  // quarter. A warp that has a quarter to itself cannot overlap its softmax with products.
  [[nodiscard]] double cycles(const Gpu& gpu) const {
    if (!shape.is_plain()) return cycles_with_joins(gpu.multiprocessors);
    const int64_t each = blocks_each(gpu);
    const int64_t resident = std::min(each, capacity(gpu));
    const int64_t in_quarter = ceil_div(resident * warps, 4);
    const double products = down * keys * padded_dim / 16.0 * gpu.architecture().mma_cycles;
    const double softmax = down * (keys * 5.0 + 100) + keys * padded_dim / 4.0 / warps;
    const double shared = resident * (keys * (warps + 1.5) + (holds_queries ? 0 : 8 * query_tiles)) * padded_dim / 32.0;
    const double issued = in_quarter * products + softmax + (in_quarter - 1) * softmax / 2;
    const double tile = std::sqrt(issued * issued + shared * shared) + (stages > 2 ? 200 : 400);
    return ceil_div(each, resident) * (ceil_div(shape.keys(), keys) * tile + 2500);
  }
};

// Tiling: tiles of 16 queries, keys at a time, stages; perhaps the warps that share a tile and splits of the keys, or
// else the tiles of one warp.
std::vector<Offer> offer(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention) return {};
  const AttentionShape shape(*attention);
  if (!shape.suits_tensor_cores()) return {};
  std::vector<std::array<int, 3>> divisions{{1, 1, 1}};  // Parts, splits, and the tiles of one warp.
  if (shape.is_plain()) divisions.push_back({1, 1, 2});
  for (const int parts : shape.is_plain() ? std::vector<int>{} : std::vector{1, 2, 4, 8}) {
    for (const int splits : {1, 4, 8, 16, 32, 64}) {
      if (parts * splits > 1) divisions.push_back({parts, splits, 1});
    }
  }
  std::vector<Offer> offers;
  for (const int query_tiles : {1, 2, 3, 4, 8}) {
    for (const auto& [keys, stages] : {std::pair{128, 3},
                                       {128, 2},
                                       {64, 5},
                                       {64, 3},
                                       {64, 2},
                                       {48, 2},
                                       {32, 4},
                                       {32, 3},
                                       {32, 2},
                                       {16, 4},
                                       {16, 2}}) {
      for (const auto& [parts, splits, down] : divisions) {
        const Tiles tiles{shape, query_tiles, keys, stages, parts, splits, down};
        if (!tiles.is_valid(task)) continue;
        offers.push_back({{query_tiles, keys, stages, tiles.is_joined ? parts : 0, tiles.is_joined ? splits : 0,
                           down > 1 ? down : 0},
                          tiles.cycles(task.gpu)});
      }
    }
  }
  return offers;
}

Launch write(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Tiles tiles{
      shape, tiling[0], tiling[1], tiling[2], std::max(tiling[3], 1), std::max(tiling[4], 1), std::max(tiling[5], 1)};
  const std::vector<Launch::Address> partials(tiles.is_joined ? 1 : 0);
  KernelWriter writer =
      shape.writer(task,
                   {.grid = {tiles.blocks},
                    .threads = 32 * tiles.warps,
                    .shared_bytes = tiles.shared_bytes,
                    .pointers = partials,
                    .would_crowd = shape.is_plain() && tiles.blocks_each(task.gpu) < tiles.capacity(task.gpu)},
                   !tiles.is_joined);
  writer.set({{"kKeys", tiles.keys},
              {"kStages", tiles.stages},
              {"kParts", tiles.parts},
              {"kSplits", tiles.splits},
              {"kDown", tiles.down},
              {"kHoldsQueries", tiles.holds_queries}});
  Launch attend = std::move(writer).finish("attention_mma");
  if (!tiles.is_joined) return attend;

  KernelWriter joiner =
      shape.writer(task, {.grid = {shape.queries},
                          .threads = static_cast<int>(round_up(shape.dim / 2, 32)),
                          .pointers = partials,
                          .before = {std::move(attend)},
                          .own_bytes = shape.key_heads * shape.queries * tiles.splits * (shape.dim + 4) * 4});
  joiner.set({{"kSplits", tiles.splits}});
  return std::move(joiner).finish("join_splits");
}

}  // namespace

const Family kAttentionMma{"attention_mma", offer, write};

}  // namespace tachy::cuda
