// Tilings of kernels/attention_mma.cuh.
#include "backends/cuda/attention_shape.h"
#include "backends/cuda/family.h"

namespace tachy::cuda {
namespace {

struct Tiles {
  const AttentionShape& shape;
  int query_tiles;
  int keys;
  int stages;
  int parts;
  int splits;

  int warps = query_tiles * parts;
  int64_t blocks = ceil_div(shape.queries, 16 * query_tiles) * splits;  // Of one key head.
  int64_t shared_bytes = (16 * query_tiles + 2 * keys * stages) * (2 * round_up(shape.dim, 16) + 16);
  bool is_joined = parts * splits > 1;

  [[nodiscard]] bool is_valid(const Task& task) const {
    const bool is_crowded = splits > 1 && blocks * shape.key_heads > 2 * task.card.multiprocessors;
    return warps >= 2 && warps <= 8 && shape.dim / parts + keys <= 320 && shared_bytes <= task.shared_limit() &&
           (!is_joined || shape.dim % (16 * parts) == 0) && !is_crowded;
  }

  [[nodiscard]] double cycles(int multiprocessors) const {
    // A conversation fills little of its cache.
    const int64_t seen =
        shape.attention.causal ? std::min<int64_t>(shape.attention.causal->window, 2048) : shape.keys();
    const double work =
        shape.dim * (std::max(warps, 4) + 2) / 64.0 * (1 + 1.0 / parts) + (warps < 4 ? 40 * is_joined : 0);
    const double per_key = work + (300.0 + 200.0 / stages) / keys;
    return ceil_div(blocks * shape.key_heads, multiprocessors) * round_up(ceil_div(seen, splits), keys) * per_key +
           (is_joined ? 3000 + 30 * splits : 0);
  }
};

// Tiling: tiles of 16 queries, keys at a time, stages; perhaps the warps that share a tile, and splits of the keys.
std::vector<Offer> offer(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention) return {};
  const AttentionShape shape(*attention);
  if (!shape.suits_tensor_cores()) return {};
  const bool may_join = !shape.is_plain();
  std::vector<Offer> offers;
  for (const int query_tiles : {1, 2, 3, 4, 8}) {
    for (const auto& [keys, stages] :
         {std::pair{128, 3}, {128, 2}, {64, 5}, {64, 3}, {64, 2}, {32, 4}, {32, 2}, {16, 2}}) {
      for (const int parts : may_join ? std::vector{1, 2, 4, 8} : std::vector{1}) {
        for (const int splits : may_join ? std::vector{1, 4, 8, 16, 32, 64} : std::vector{1}) {
          const Tiles tiles{shape, query_tiles, keys, stages, parts, splits};
          if (!tiles.is_valid(task)) continue;
          offers.push_back({{query_tiles, keys, stages, tiles.is_joined ? parts : 0, tiles.is_joined ? splits : 0},
                            tiles.cycles(task.card.multiprocessors)});
        }
      }
    }
  }
  return offers;
}

Launch write(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Tiles tiles{shape, tiling[0], tiling[1], tiling[2], std::max(tiling[3], 1), std::max(tiling[4], 1)};
  const std::vector<Launch::Address> partials(tiles.is_joined ? 1 : 0);
  KernelWriter writer = shape.writer(
      task,
      {.grid = {tiles.blocks}, .threads = 32 * tiles.warps, .shared_bytes = tiles.shared_bytes, .pointers = partials},
      !tiles.is_joined);
  writer.set({{"kKeys", tiles.keys}, {"kStages", tiles.stages}, {"kParts", tiles.parts}, {"kSplits", tiles.splits}});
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
