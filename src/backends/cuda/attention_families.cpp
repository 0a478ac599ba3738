// Tilings of the attention kernels, but for the portable one on tensor cores.
#include <algorithm>
#include <utility>

#include "backends/cuda/attention_shape.h"
#include "backends/cuda/family.h"

namespace tachy::cuda {
namespace {

std::vector<Offer> offer_vendor(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  return std::vector<Offer>(attention && task.kernels == Kernels::vendor && AttentionShape(*attention).is_plain() ? 1
                                                                                                                  : 0);
}

Launch write_vendor(const Task& task, const Tiling& /*tiling*/) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Attention& attention = shape.attention;
  Launch launch = write_vendor_epilogue(task, attention.epilogue);
  const auto take = [&](int64_t bytes) {
    return Launch::Address{.byte = std::exchange(launch.own_bytes, launch.own_bytes + round_up(bytes, 256))};
  };
  const auto by_heads = [&](Launch::Address data, const Shape& sizes, const Shape& strides) {
    return Launch::Strided{
        data, {sizes[0], sizes[2] / shape.dim, sizes[1], shape.dim}, {strides[0], shape.dim, strides[1], 1}};
  };
  const auto operand = [&](const View& view) { return by_heads(address_of(view), view.shape, view.strides); };
  const Attention::Segment& first = attention.segments.front();
  const Shape& result = attention.queries.shape;
  Launch::VendorAttention call{operand(attention.queries), operand(first.keys), operand(first.values),
                               by_heads(take(2 * element_count(result)), result, dense_strides(result)),
                               attention.scale};
  if (attention.segments.size() > 1 || first.length) {
    const Shape joined{shape.batch, attention.kv_heads, shape.keys(), shape.dim};
    call.keys = {take(2 * element_count(joined)), joined, dense_strides(joined)};
    call.values = {take(2 * element_count(joined)), joined, dense_strides(joined)};
    call.counts = {take(4 * shape.batch), take(4 * shape.batch)};
    KernelWriter writer =
        shape.writer(task,
                     {.grid = {ceil_div(shape.keys() * shape.dim / 8, 128)},
                      .threads = 128,
                      .pointers = {call.keys.data, call.values.data, call.counts->front(), call.counts->back()}},
                     false);
    writer.set({{"kAllKeys", shape.keys()}});
    launch.before.push_back(std::move(writer).finish("join_keys"));
  }
  launch.vendor = std::move(call);
  return launch;
}

std::vector<Offer> offer_f32(const Task& task) {
  return std::vector<Offer>(std::holds_alternative<Attention>(task.step.work) ? 1 : 0);
}

Launch write_f32(const Task& task, const Tiling& /*tiling*/) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  return shape.writer(task, {.grid = {ceil_div(shape.queries, 4)}, .threads = 128}).finish("attention_f32");
}

struct Wgmma {
  const AttentionShape& shape;
  int teams;
  int keys;
  int slots;
  int share;
  bool stacked;

  int rings = stacked ? 1 : teams;
  int queries = 64 * teams / rings;
  int64_t blocks = round_up(ceil_div(shape.queries, queries), share);  // Of one key head.
  int64_t shared_bytes = ceil_div(shape.dim, 64) * 128 * (queries + rings * slots * keys) + 16 * rings * slots + 8;

  [[nodiscard]] double cycles(int multiprocessors) const {
    const double tensor = shape.dim / (share > 1 ? 12.0 : 9.0);
    const double per_key = stacked ? shape.dim / 6.0 : tensor + (8 + 300.0 / keys) / (teams * teams);
    return ceil_div(blocks * shape.key_heads, multiprocessors) * round_up(shape.keys(), keys * rings) * per_key;
  }
};

// Tiling: teams, keys at a time, slots of a ring, the blocks that share keys, and 1 if the teams are stacked.
std::vector<Offer> offer_wgmma(const Task& task) {
  constexpr int64_t kManyKeys = 2048;
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention || !task.may_use_hopper() || attention->segments.size() > 1) return {};
  const AttentionShape shape(*attention);
  const auto even = [&](const View& view) {
    return shape.batch == 1 || view.strides[0] == view.shape[1] * view.strides[1];
  };
  const Attention::Segment& segment = attention->segments.front();
  if (!shape.is_plain() || !even(segment.keys) || !even(segment.values)) return {};
  std::vector<Offer> offers;
  const auto offer = [&](int teams, bool stacked, std::initializer_list<std::pair<int, int>> rings) {
    for (const auto& [keys, slots] : rings) {
      for (const int share : {2, 1, 4}) {
        const Wgmma tiles{shape, teams, keys, slots, share, stacked};
        if (keys % (8 * share) != 0 || tiles.shared_bytes > task.shared_limit()) continue;
        offers.push_back({{teams, keys, slots, share, stacked ? 1 : 0}, tiles.cycles(task.card.multiprocessors)});
      }
    }
  };
  for (const int teams : {2, 1}) offer(teams, false, {{128, 2}, {96, 2}, {80, 2}, {64, 4}, {64, 3}, {64, 2}, {48, 4}});
  if (shape.keys() >= kManyKeys && shape.dim <= 128) offer(2, true, {{128, 4}, {160, 4}, {176, 4}});
  return offers;
}

Launch write_wgmma(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Attention::Segment& segment = shape.attention.segments.front();
  const Wgmma tiles{shape, tiling[0], tiling[1], tiling[2], tiling[3], tiling[4] == 1};
  const bool uneven = tiles.stacked || (tiles.teams > 1 && shape.dim + tiles.keys > 200);
  const int box = tiles.keys / tiles.share;
  KernelWriter writer = shape.writer(task, {.grid = {tiles.blocks},
                                            .threads = 128 * tiles.teams + (uneven ? 128 : 32 * tiles.rings),
                                            .cluster = tiles.share,
                                            .shared_bytes = tiles.shared_bytes,
                                            .maps = {{&segment.keys, box, shape.attention.kv_heads},
                                                     {&segment.values, box, shape.attention.kv_heads}}});
  writer.set({{"kTeams", tiles.teams},
              {"kRings", tiles.rings},
              {"kKeys", tiles.keys},
              {"kSlots", tiles.slots},
              {"kShare", tiles.share},
              {"kRegisters", uneven ? 232 : 0}});
  writer.add_wgmma(DType::bf16, tiles.keys);
  writer.add_wgmma_transposed(static_cast<int>(shape.dim));
  return std::move(writer).finish("attention_wgmma");
}

struct Split {
  const AttentionShape& shape;
  int splits;
  int tiles;

  int64_t keys = round_up(ceil_div(shape.keys(), splits), 16);
  int64_t queries = 16 * tiles;
  int64_t blocks = ceil_div(shape.queries, queries) * splits;
  int64_t shared_bytes =
      2 * keys * (shape.dim + 8) + queries * (2 * (shape.dim + 32) + 2 * (keys + 8) + 64 + 4 * (shape.dim + 8)) + 16;
};

// Tiling: splits of the keys, tiles of 16 queries.
std::vector<Offer> offer_split(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention || !task.may_use_hopper()) return {};
  const AttentionShape shape(*attention);
  if (!shape.is_plain() || shape.dim % 128 != 0 || shape.queries * shape.key_heads > 512) return {};
  std::vector<Offer> offers;
  for (const int splits : {4, 8}) {
    for (const int tiles : {1, 2}) {
      const Split split{shape, splits, tiles};
      if (split.keys > 128 || split.shared_bytes > task.shared_limit()) continue;
      const int64_t waves = ceil_div(split.blocks * shape.key_heads, task.card.multiprocessors);
      offers.push_back({{splits, tiles}, waves * (1000.0 + tiles * (500 + 8 * split.keys))});
    }
  }
  return offers;
}

Launch write_split(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Split split{shape, tiling[0], tiling[1]};
  Launch launch{.grid = {split.blocks}, .threads = 256, .cluster = split.splits, .shared_bytes = split.shared_bytes};
  const std::vector<Attention::Segment>& segments = shape.attention.segments;
  if (segments.size() > 1) launch.early_reads = {segments[0].keys.buffer, segments[0].values.buffer};
  KernelWriter writer = shape.writer(task, std::move(launch));
  writer.set({{"kSplits", split.splits}, {"kTiles", split.tiles}, {"kKeys", split.keys}});
  return std::move(writer).finish("attention_split", split.tiles == 1 ? 2 : 1);
}

}  // namespace

const Family kAttentionVendor{"cudnn", offer_vendor, write_vendor};
const Family kAttentionF32{"attention_f32", offer_f32, write_f32};
const Family kAttentionWgmma{"attention_wgmma", offer_wgmma, write_wgmma};
const Family kAttentionSplit{"attention_split", offer_split, write_split};

}  // namespace tachy::cuda
