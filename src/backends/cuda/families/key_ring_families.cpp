// Tilings of Hopper's attention for many queries: kernels/attention_wgmma.cuh and attention_stacked.cuh.
#include "backends/cuda/families/attention_shape.h"
#include "backends/cuda/families/family.h"

namespace tachy::cuda {
namespace {

std::optional<AttentionShape> suitable_shape(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention || !task.architecture().wgmma || attention->segments.size() > 1) return std::nullopt;
  const AttentionShape shape(*attention);
  const auto even = [&](const View& view) {
    return shape.batch == 1 || view.strides[0] == view.shape[1] * view.strides[1];
  };
  const Attention::Segment& segment = attention->segments.front();
  return shape.is_plain() && even(segment.keys) && even(segment.values) ? std::optional(shape) : std::nullopt;
}

// A block's rings, as in kernels/key_ring.cuh, and its queries.
struct Rings {
  const AttentionShape& shape;
  int queries;
  int count;
  int keys;
  int slots;
  int share;

  int64_t head_clusters = ceil_div(shape.queries, queries* share);
  int64_t blocks = head_clusters * share * shape.key_heads;
  int64_t shared_bytes = ceil_div(shape.dim, 64) * 128 * (queries + count * slots * keys) + 16 * count * slots + 8;

  [[nodiscard]] bool fit(const Task& task) const {
    return share <= task.cluster_limit() && keys % (8 * share) == 0 && shared_bytes <= task.shared_limit();
  }

  [[nodiscard]] KernelWriter writer(const Task& task, Launch launch) const {
    const Attention::Segment& segment = shape.attention.segments.front();
    launch.cluster = share;
    launch.shared_bytes = shared_bytes;
    for (const View* view : {&segment.keys, &segment.values}) {
      launch.maps.push_back({view, keys / share, shape.attention.kv_heads});
    }
    KernelWriter writer = shape.writer(task, std::move(launch));
    writer.set({{"kKeys", keys}, {"kSlots", slots}, {"kShare", share}});
    writer.add_wgmma(DType::bf16, keys);
    writer.add_wgmma_transposed(static_cast<int>(shape.dim));
    return writer;
  }
};

// Tiling: teams, keys at a time, slots of a ring, the blocks that share keys.
std::vector<Offer> offer_wgmma(const Task& task) {
  const std::optional<AttentionShape> shape = suitable_shape(task);
  if (!shape) return {};
  std::vector<Offer> offers;
  for (const int teams : {2, 1}) {
    for (const auto& [keys, slots] : {std::pair{128, 2}, {96, 2}, {80, 2}, {64, 4}, {64, 3}, {64, 2}, {48, 4}}) {
      for (const int share : {2, 1, 4}) {
        const Rings rings{*shape, 64, teams, keys, slots, share};
        if (!rings.fit(task)) continue;
        const double per_key = shape->dim / (share > 1 ? 12.0 : 9.0) + (8 + 300.0 / keys) / (teams * teams);
        const int64_t waves = ceil_div(rings.blocks, task.gpu.multiprocessors);
        offers.push_back({{teams, keys, slots, share}, waves * round_up(shape->keys(), keys * teams) * per_key});
      }
    }
  }
  return offers;
}

Launch write_wgmma(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const int teams = tiling[0];
  const Rings rings{shape, 64, teams, tiling[1], tiling[2], tiling[3]};
  const bool uneven = teams > 1 && shape.dim + rings.keys > 200;
  KernelWriter writer = rings.writer(
      task, {.grid = {rings.blocks / shape.key_heads}, .threads = 128 * teams + (uneven ? 128 : 32 * teams)});
  writer.set({{"kTeams", teams}, {"kRegisters", uneven ? 232 : 0}});
  return std::move(writer).finish("attention_wgmma");
}

// Tiling: keys at a time, slots of the ring, the blocks that share keys.
std::vector<Offer> offer_stacked(const Task& task) {
  constexpr int64_t kManyKeys = 2048;
  const std::optional<AttentionShape> shape = suitable_shape(task);
  if (!shape || shape->keys() < kManyKeys || shape->dim > 128) return {};
  std::vector<Offer> offers;
  for (const auto& [keys, slots] : {std::pair{128, 6}, {144, 4}}) {
    for (const int share : {2, 1}) {
      const Rings rings{*shape, 128, 1, keys, slots, share};
      if (!rings.fit(task)) continue;
      const double waves = std::max(1.0, 1.0 * rings.blocks / task.gpu.multiprocessors);
      offers.push_back({{keys, slots, share}, waves * round_up(shape->keys(), keys) * shape->dim / 6});
    }
  }
  return offers;
}

Launch write_stacked(const Task& task, const Tiling& tiling) {
  constexpr int kMultipliers = 256;
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Rings rings{shape, 128, 1, tiling[0], tiling[1], tiling[2]};
  const int64_t blocks = std::min<int64_t>(rings.blocks, task.gpu.multiprocessors / rings.share * rings.share);
  KernelWriter writer = rings.writer(task, {.threads = kMultipliers + 128,
                                            .persistent = true,
                                            .pointers = {{Launch::kOwn}, {Launch::kMailbox}},
                                            .own_bytes = blocks * kMultipliers * (shape.dim / 2 + 4) * 4});
  writer.set(
      {{"kHeadUnits", rings.head_clusters}, {"kUnits", rings.head_clusters * shape.key_heads}, {"kRegisters", 240}});
  Launch launch = std::move(writer).finish("attention_stacked");
  launch.grid = {blocks, 1};
  return launch;
}

}  // namespace

const Family kAttentionWgmma{"attention_wgmma", offer_wgmma, write_wgmma};
const Family kAttentionStacked{"attention_stacked", offer_stacked, write_stacked};

}  // namespace tachy::cuda
