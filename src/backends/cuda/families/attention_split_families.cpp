// Tilings of the kernels that are built on kernels/key_share.cuh.
#include <algorithm>
#include <utility>

#include "backends/cuda/families/attention_task.h"
#include "plan/epilogue.h"

namespace tachy::cuda {
namespace {

struct Split {
  const AttentionTask& task;
  int splits;
  int tiles;
  bool is_wide = false;

  int64_t keys = round_up(ceil_div(task.attention.causal ? task.attention.causal->window : task.keys(), splits), 16);
  int64_t queries = 16 * tiles;
  int64_t blocks = ceil_div(task.queries, queries) * splits;  // Of one key head.
  int64_t width = round_up(task.dim, 64);
  int threads = static_cast<int>(is_wide ? 256 : std::max<int64_t>(2 * keys, 256));
  int64_t share_bytes =
      is_wide ? 2 * width * (queries + 2 * keys)
              : 2 * keys * (width + 8) + queries * (2 * width + 2 * (keys + 8) + 8 * round_up(keys / 16, 4));
  // With what a cluster's blocks send each other, and its barrier.
  int64_t cluster_bytes = share_bytes + queries * (2 * width + 8) + 16;
  // For the keys and the scores, or for the sums of values; and the rest.
  int64_t registers =
      (is_wide ? std::max(keys / 2, (width + keys) / 4) : std::max(width / 4 + 8 * tiles, (width / 16 + 4) * tiles)) +
      32;

  [[nodiscard]] bool is_valid() const {
    if (is_wide) return task.is_plain() && task.dim % 128 == 0 && keys <= task.dim;
    return task.is_only_masked() && width != 192 && threads <= 512 &&
           registers * round_up(threads, 128) <= kRegisterFile;
  }
  [[nodiscard]] int resident() const {
    return static_cast<int>(std::max<int64_t>(kRegisterFile / (round_up(threads, 128) * round_up(registers, 8)), 1));
  }

  // `launch` has the shared memory, and what the merge needs.
  [[nodiscard]] KernelWriter writer(Launch launch) const {
    launch.grid = {blocks};
    launch.threads = threads;
    const std::vector<Attention::Segment>& segments = task.attention.segments;
    if (segments.size() > 1 || task.attention.causal)
      launch.early_reads = {segments[0].keys.buffer, segments[0].values.buffer};
    KernelWriter writer = task.writer(std::move(launch));
    writer.set({{"kSplits", splits}, {"kTiles", tiles}, {"kKeys", keys}});
    return writer;
  }
};

// Tiling: splits of the keys, tiles of 16 queries; and 1 if it uses wgmma.
Offers offer_in_cluster(const AttentionTask& task) {
  constexpr double kWait = 2500;  // For the loads and the merge.
  constexpr double kExchange = 500;
  constexpr double kColumnsPerCycle = 0.7;  // Of each tile's results.
  constexpr double kElementsPerCycle = 25;  // Of the keys, for each tile,
  constexpr double kWideElementsPerCycle = 55;
  constexpr double kPerLoaded = 6e-4;  // For each element of the keys that some block loads.
  if (!task.architecture().wgmma || task.attention.queries.shape[1] > (task.attention.causal ? 1 : kFewRows)) return {};
  Offers offers;
  for (const int splits : {1, 2, 4, 8}) {
    for (const auto& [tiles, is_wide] : {std::pair{1, false}, {2, false}, {3, false}, {4, false}, {4, true}}) {
      const Split split{task, splits, tiles, is_wide};
      if (!split.is_valid() || splits > task.cluster_limit() || split.cluster_bytes > task.shared_limit()) continue;
      if (task.queries <= split.queries - 16) continue;
      const int64_t blocks = split.blocks * task.key_heads;
      const int64_t each = ceil_div(blocks, task.multiprocessors_for(splits));
      const int64_t capacity = std::min<int64_t>(split.resident(), task.shared_limit() / split.cluster_bytes);
      const double waits = ceil_div(each, capacity) * (kWait + (splits > 1 ? kExchange : 0));
      const double work = tiles * split.width *
                          (1 / kColumnsPerCycle + split.keys / (is_wide ? kWideElementsPerCycle : kElementsPerCycle));
      offers.push_back(
          {{splits, tiles, is_wide}, waits + each * work + kPerLoaded * blocks * split.keys * split.width});
    }
  }
  return offers;
}

Launch write_in_cluster(const AttentionTask& task, const Tiling& tiling) {
  const Split split{task, tiling[0], tiling[1], tiling[2] > 0};
  KernelWriter writer = split.writer({.cluster = split.splits, .shared_bytes = split.cluster_bytes});
  writer.set({{"kWide", split.is_wide}});
  if (split.is_wide) {
    writer.add_wgmma(DType::bf16, static_cast<int>(split.keys));
    writer.add_wgmma_transposed(static_cast<int>(task.dim / 2));
  }
  return std::move(writer).finish("attention_split", split.resident());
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
  if (task.attention.causal) return {};
  Offers offers;
  for (int64_t keys = 128, previous = 0; keys >= 32; keys -= 16) {
    const int64_t splits = ceil_div(task.keys(), keys);
    if (splits == std::exchange(previous, splits) || splits < 2 || splits > std::min(20, task.multiprocessors / 2))
      continue;
    for (const int tiles : {1, 2}) {
      const Split split{task, static_cast<int>(splits), tiles};
      const int64_t blocks = split.blocks * task.key_heads;
      const int64_t mailbox_bytes = blocks * split.queries * kSlots * task.dim / 16;
      if (!split.is_valid() || task.dim % 128 != 0 || split.share_bytes > task.shared_limit()) continue;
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
