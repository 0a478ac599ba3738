// Tilings of the kernels that are built on kernels/key_share.cuh.
#include <algorithm>
#include <utility>

#include "backends/cuda/families/attention_shape.h"
#include "backends/cuda/families/family.h"

namespace tachy::cuda {
namespace {

struct Split {
  const AttentionShape& shape;
  int splits;
  int tiles;

  int64_t keys = round_up(ceil_div(shape.keys(), splits), 16);
  int64_t queries = 16 * tiles;
  int64_t blocks = ceil_div(shape.queries, queries) * splits;  // Of one key head.
  int64_t share_bytes = 2 * keys * (shape.dim + 8) + queries * (2 * (shape.dim + 32) + 2 * (keys + 8) + 64);
  // With a cluster's outbox, inbox and barrier.
  int64_t cluster_bytes = share_bytes + queries * 4 * (shape.dim + 8) + 16;

  [[nodiscard]] bool is_valid() const { return shape.is_plain() && shape.dim % 128 == 0 && keys <= 128; }

  // `launch` has the shared memory, and what the merge needs.
  [[nodiscard]] KernelWriter writer(const Task& task, Launch launch) const {
    launch.grid = {blocks};
    launch.threads = 256;
    const std::vector<Attention::Segment>& segments = shape.attention.segments;
    if (segments.size() > 1) launch.early_reads = {segments[0].keys.buffer, segments[0].values.buffer};
    KernelWriter writer = shape.writer(task, std::move(launch));
    writer.set({{"kSplits", splits}, {"kTiles", tiles}, {"kKeys", keys}});
    return writer;
  }
};

// Tiling: splits of the keys, tiles of 16 queries.
std::vector<Offer> offer_in_cluster(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention || !task.architecture().wgmma) return {};
  const AttentionShape shape(*attention);
  if (shape.queries * shape.key_heads > 512) return {};
  std::vector<Offer> offers;
  for (const int splits : {4, 8}) {
    for (const int tiles : {1, 2}) {
      const Split split{shape, splits, tiles};
      if (!split.is_valid() || splits > task.cluster_limit() || split.cluster_bytes > task.shared_limit()) continue;
      const int64_t waves = ceil_div(split.blocks * shape.key_heads, task.gpu.multiprocessors);
      offers.push_back({{splits, tiles}, waves * (1000.0 + tiles * (500 + 8 * split.keys))});
    }
  }
  return offers;
}

Launch write_in_cluster(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Split split{shape, tiling[0], tiling[1]};
  return split.writer(task, {.cluster = split.splits, .shared_bytes = split.cluster_bytes})
      .finish("attention_split", split.tiles == 1 ? 2 : 1);
}

// A query's letters in the mailbox: 33, and one that keeps them aligned to sectors.
constexpr int64_t kSlots = 34;

// Tiling: the same.
std::vector<Offer> offer_through_l2(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention) return {};
  const AttentionShape shape(*attention);
  const int multiprocessors = task.gpu.multiprocessors;
  std::vector<Offer> offers;
  for (int64_t keys = 128, previous = 0; keys >= 32; keys -= 16) {
    const int64_t splits = ceil_div(shape.keys(), keys);
    if (splits == std::exchange(previous, splits) || splits < 2 || splits > std::min(20, multiprocessors / 2)) continue;
    for (const int tiles : {1, 2}) {
      const Split split{shape, static_cast<int>(splits), tiles};
      const int64_t blocks = split.blocks * shape.key_heads;
      const int64_t mailbox_bytes = blocks * split.queries * kSlots * shape.dim / 16;
      if (!split.is_valid() || split.share_bytes > task.shared_limit()) continue;
      if (mailbox_bytes > Launch::kMailboxBytes * multiprocessors) continue;
      // A block mostly waits for its loads and its letters, and other blocks hide little of that.
      const double waits = (6000 + 250.0 * splits) * std::max(1.0, 0.3 + 0.9 * blocks / multiprocessors);
      const double work = split.keys * shape.dim / 64.0 * (1.5 + tiles * task.gpu.architecture().mma_cycles);
      offers.push_back({{split.splits, tiles}, waits + ceil_div(blocks, multiprocessors) * work});
    }
  }
  return offers;
}

Launch write_through_l2(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Split split{shape, tiling[0], tiling[1]};
  KernelWriter writer = split.writer(task, {.shared_bytes = split.share_bytes, .pointers = {{Launch::kMailbox}}});
  writer.set({{"kSlots", kSlots}});
  return std::move(writer).finish("attention_split_l2", 2);
}

}  // namespace

const Family kAttentionSplit{"attention_split", offer_in_cluster, write_in_cluster};
const Family kAttentionSplitL2{"attention_split_l2", offer_through_l2, write_through_l2};

}  // namespace tachy::cuda
