// Tilings of Hopper's attention for many queries: kernels/attention_wgmma.cuh and attention_stacked.cuh.
#include "backends/cuda/families/attention_task.h"

namespace tachy::cuda {
namespace {

bool suits_rings(const AttentionTask& task) {
  const auto even = [&](const View& view) {
    return task.batch == 1 || view.strides[0] == view.shape[1] * view.strides[1];
  };
  const std::vector<Attention::Segment>& segments = task.attention.segments;
  return task.architecture().wgmma && task.is_plain() && segments.size() == 1 && even(segments[0].keys) &&
         even(segments[0].values);
}

// A block's rings, as in kernels/key_ring.cuh, and its queries.
struct Rings {
  const AttentionTask& task;
  int queries;
  int count;
  int keys;
  int slots;
  int share;

  int64_t head_clusters = ceil_div(task.queries, queries* share);
  int64_t blocks = head_clusters * share * task.key_heads;
  int64_t shared_bytes = ceil_div(task.dim, 64) * 128 * (queries + count * slots * keys) + 16 * count * slots + 8;

  [[nodiscard]] bool fit() const {
    return share <= task.cluster_limit() && keys % (8 * share) == 0 && shared_bytes <= task.shared_limit();
  }

  [[nodiscard]] KernelWriter writer(Launch launch) const {
    const Attention::Segment& segment = task.attention.segments.front();
    launch.cluster = share;
    launch.shared_bytes = shared_bytes;
    for (const View* view : {&segment.keys, &segment.values}) {
      launch.maps.push_back({view, keys / share, task.attention.kv_heads});
    }
    KernelWriter writer = task.writer(std::move(launch));
    writer.set({{"kKeys", keys}, {"kSlots", slots}, {"kShare", share}});
    writer.add_wgmma(DType::bf16, keys);
    writer.add_wgmma_transposed(static_cast<int>(task.dim));
    return writer;
  }
};

// Tiling: teams, keys at a time, slots of a ring, the blocks that share keys.
Offers offer_wgmma(const AttentionTask& task) {
  constexpr double kColumnsPerCycle = 9;  // Of a key.
  constexpr double kMulticastColumnsPerCycle = 12;
  constexpr double kSoftmaxPerKey = 8;
  constexpr double kSoftmaxPerTile = 300;
  if (!suits_rings(task)) return {};
  Offers offers;
  for (const int teams : {2, 1}) {
    for (const auto& [keys, slots] : {std::pair{128, 2}, {96, 2}, {80, 2}, {64, 4}, {64, 3}, {64, 2}, {48, 4}}) {
      for (const int share : {2, 1, 4}) {
        const Rings rings{task, 64, teams, keys, slots, share};
        if (!rings.fit()) continue;
        const double per_key = task.dim / (share > 1 ? kMulticastColumnsPerCycle : kColumnsPerCycle) +
                               (kSoftmaxPerKey + kSoftmaxPerTile / keys) / (teams * teams);
        const int64_t waves = ceil_div(rings.blocks, task.multiprocessors);
        offers.push_back({{teams, keys, slots, share}, waves * round_up(task.keys(), keys * teams) * per_key});
      }
    }
  }
  return offers;
}

Launch write_wgmma(const AttentionTask& task, const Tiling& tiling) {
  const int teams = tiling[0];
  const Rings rings{task, 64, teams, tiling[1], tiling[2], tiling[3]};
  const bool uneven = teams > 1 && task.dim + rings.keys > 200;
  KernelWriter writer =
      rings.writer({.grid = {rings.blocks / task.key_heads}, .threads = 128 * teams + (uneven ? 128 : 32 * teams)});
  writer.set({{"kTeams", teams}, {"kRegisters", uneven ? 232 : 0}});
  return std::move(writer).finish("attention_wgmma");
}

// Tiling: keys at a time, slots of the ring, the blocks that share keys.
Offers offer_stacked(const AttentionTask& task) {
  constexpr int64_t kManyKeys = 2048;
  constexpr double kColumnsPerCycle = 6;  // Of a key.
  if (!suits_rings(task) || task.keys() < kManyKeys || task.dim > 128) return {};
  Offers offers;
  for (const auto& [keys, slots] : {std::pair{128, 6}, {144, 4}}) {
    for (const int share : {2, 1}) {
      const Rings rings{task, 128, 1, keys, slots, share};
      if (!rings.fit()) continue;
      const double waves = std::max(1.0, 1.0 * rings.blocks / task.multiprocessors);
      offers.push_back({{keys, slots, share}, waves * round_up(task.keys(), keys) * task.dim / kColumnsPerCycle});
    }
  }
  return offers;
}

Launch write_stacked(const AttentionTask& task, const Tiling& tiling) {
  constexpr int kConsumers = 256;
  const Rings rings{task, 128, 1, tiling[0], tiling[1], tiling[2]};
  const int64_t blocks = std::min<int64_t>(rings.blocks, task.multiprocessors / rings.share * rings.share);
  KernelWriter writer = rings.writer({.threads = kConsumers + 128,
                                      .persistent = true,
                                      .pointers = {{Launch::kOwn}, {Launch::kMailbox}},
                                      .own_bytes = blocks * kConsumers * (task.dim / 2 + 4) * 4});
  writer.set(
      {{"kHeadUnits", rings.head_clusters}, {"kUnits", rings.head_clusters * task.key_heads}, {"kRegisters", 240}});
  Launch launch = std::move(writer).finish("attention_stacked");
  launch.grid = {blocks, 1};
  return launch;
}

}  // namespace

const Family kAttentionWgmma = make_family<Attention, offer_wgmma, write_wgmma>("attention_wgmma");
const Family kAttentionStacked = make_family<Attention, offer_stacked, write_stacked>("attention_stacked");

}  // namespace tachy::cuda
