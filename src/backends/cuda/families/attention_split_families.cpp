// Tilings of the kernels that are built on kernels/key_share.cuh.
#include <algorithm>
#include <utility>

#include "backends/cuda/families/attention_task.h"

namespace tachy::cuda {
namespace {

struct Split {
  const AttentionTask& task;
  int splits;
  int tiles;

  int64_t keys = round_up(ceil_div(task.keys(), splits), 16);
  int64_t queries = 16 * tiles;
  int64_t blocks = ceil_div(task.queries, queries) * splits;  // Of one key head.
  int64_t share_bytes = 2 * keys * (task.dim + 8) + queries * (2 * (task.dim + 32) + 2 * (keys + 8) + 64);
  // With a cluster's outbox, inbox and barrier.
  int64_t cluster_bytes = share_bytes + queries * 4 * (task.dim + 8) + 16;

  [[nodiscard]] bool is_valid() const { return task.is_plain() && task.dim % 128 == 0 && keys <= 128; }

  // `launch` has the shared memory, and what the merge needs.
  [[nodiscard]] KernelWriter writer(Launch launch) const {
    launch.grid = {blocks};
    launch.threads = 256;
    const std::vector<Attention::Segment>& segments = task.attention.segments;
    if (segments.size() > 1) launch.early_reads = {segments[0].keys.buffer, segments[0].values.buffer};
    KernelWriter writer = task.writer(std::move(launch));
    writer.set({{"kSplits", splits}, {"kTiles", tiles}, {"kKeys", keys}});
    return writer;
  }
};

// Tiling: splits of the keys, tiles of 16 queries.
Offers offer_in_cluster(const AttentionTask& task) {
  constexpr double kPerWave = 1000;
  constexpr int kPerTile = 500;
  constexpr int kPerKey = 8;  // For each tile.
  if (!task.architecture().wgmma || task.queries * task.key_heads > 512) return {};
  Offers offers;
  for (const int splits : {4, 8}) {
    for (const int tiles : {1, 2}) {
      const Split split{task, splits, tiles};
      if (!split.is_valid() || splits > task.cluster_limit() || split.cluster_bytes > task.shared_limit()) continue;
      const int64_t waves = ceil_div(split.blocks * task.key_heads, task.multiprocessors);
      offers.push_back({{splits, tiles}, waves * (kPerWave + tiles * (kPerTile + kPerKey * split.keys))});
    }
  }
  return offers;
}

Launch write_in_cluster(const AttentionTask& task, const Tiling& tiling) {
  const Split split{task, tiling[0], tiling[1]};
  return split.writer({.cluster = split.splits, .shared_bytes = split.cluster_bytes})
      .finish("attention_split", split.tiles == 1 ? 2 : 1);
}

// A query's messages in the mailbox: 33, and one that keeps them aligned to sectors.
constexpr int64_t kSlots = 34;

// Tiling: the same.
Offers offer_through_l2(const AttentionTask& task) {
  // A block mostly waits for its loads and its messages, and other blocks hide little of that.
  constexpr double kWait = 6000;
  constexpr double kWaitPerSplit = 250;
  constexpr double kBaseWaits = 0.3;  // These two count such waits on a multiprocessor.
  constexpr double kWaitsPerBlock = 0.9;
  constexpr double kLoadPerMma = 1.5;
  Offers offers;
  for (int64_t keys = 128, previous = 0; keys >= 32; keys -= 16) {
    const int64_t splits = ceil_div(task.keys(), keys);
    if (splits == std::exchange(previous, splits) || splits < 2 || splits > std::min(20, task.multiprocessors / 2))
      continue;
    for (const int tiles : {1, 2}) {
      const Split split{task, static_cast<int>(splits), tiles};
      const int64_t blocks = split.blocks * task.key_heads;
      const int64_t mailbox_bytes = blocks * split.queries * kSlots * task.dim / 16;
      if (!split.is_valid() || split.share_bytes > task.shared_limit()) continue;
      if (mailbox_bytes > Launch::kMailboxBytes * task.multiprocessors) continue;
      const double waits =
          (kWait + kWaitPerSplit * splits) * std::max(1.0, kBaseWaits + kWaitsPerBlock * blocks / task.multiprocessors);
      const double work =
          split.keys * task.dim / kElementsPerMma * (kLoadPerMma + tiles * task.gpu.architecture().mma_cycles);
      offers.push_back({{split.splits, tiles}, waits + ceil_div(blocks, task.multiprocessors) * work});
    }
  }
  return offers;
}

Launch write_through_l2(const AttentionTask& task, const Tiling& tiling) {
  const Split split{task, tiling[0], tiling[1]};
  KernelWriter writer = split.writer({.shared_bytes = split.share_bytes, .pointers = {{Launch::kMailbox}}});
  writer.set({{"kSlots", kSlots}});
  return std::move(writer).finish("attention_split_l2", 2);
}

}  // namespace

const Family kAttentionSplit = make_family<Attention, offer_in_cluster, write_in_cluster>("attention_split");
const Family kAttentionSplitL2 = make_family<Attention, offer_through_l2, write_through_l2>("attention_split_l2");

}  // namespace tachy::cuda
