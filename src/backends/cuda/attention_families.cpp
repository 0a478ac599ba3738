// Tilings of the attention kernels.
#include <algorithm>
#include <numbers>
#include <utility>

#include "backends/cuda/family.h"
#include "backends/cuda/kernel_writer.h"
#include "backends/cuda/program_source.h"

namespace tachy::cuda {
namespace {

struct AttentionShape {
  explicit AttentionShape(const Attention& work) : attention(work) {}

  const Attention& attention;
  int64_t dim = attention.head_dim();
  int64_t batch = attention.queries.shape[0];
  int64_t group = attention.heads / attention.kv_heads;
  int64_t queries = attention.queries.shape[1] * group;  // Of one key head.
  int64_t key_heads = batch * attention.kv_heads;

  [[nodiscard]] int64_t keys() const {
    int64_t total = 0;
    for (const Attention::Segment& segment : attention.segments) total += segment.keys.shape[1];
    return total;
  }

  [[nodiscard]] bool suits_tensor_cores() const {
    const auto suits = [&](const View& view) { return view.dtype == DType::bf16 && alignment(view, dim) >= 8; };
    return dim <= 256 && attention.scale > 0 && suits(attention.queries) &&
           std::ranges::all_of(attention.segments,
                               [&](const auto& segment) { return suits(segment.keys) && suits(segment.values); });
  }

  // Sets what kernels/attention.cuh reads.
  [[nodiscard]] KernelWriter writer(const Task& task, Launch launch, bool with_epilogue = true) const {
    const Attention::Segment& first = attention.segments.front();
    const Attention::Segment& last = attention.segments.back();
    launch.grid[1] = key_heads;
    launch.rows = {{task.step.length, attention.queries.shape[1]},
                   {first.length, first.keys.shape[1]},
                   {last.length, last.keys.shape[1]}};
    launch.pointers.insert(launch.pointers.begin(),
                           {address_of(attention.queries), address_of(first.keys), address_of(first.values),
                            address_of(last.keys), address_of(last.values)});
    KernelWriter writer(task.plan, task.step, std::move(launch));
    const auto set_strides = [&](const std::string& name, const std::string& segment, const View& view) {
      writer.set_strides({{name + "BatchStride" + segment, batch > 1 ? view.strides[0] : 0},
                          {name + "Stride" + segment, view.strides[1]}});
    };
    set_strides("kQuery", "", attention.queries);
    set_strides("kKey", "0", first.keys);
    set_strides("kValue", "0", first.values);
    set_strides("kKey", "1", last.keys);
    set_strides("kValue", "1", last.values);
    writer.set_type("T", attention.queries.dtype);
    writer.set({{"kDim", dim},
                {"kGroup", group},
                {"kKeyHeads", attention.kv_heads},
                {"kSegments", std::ssize(attention.segments)}});
    writer.set_float("kScaleLog2", attention.scale * std::numbers::log2e_v<float>);
    if (with_epilogue) writer.add_part(attention.epilogue, dim);
    return writer;
  }
};

std::vector<Offer> offer_vendor(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  return std::vector<Offer>(
      attention && task.kernels == Kernels::vendor && AttentionShape(*attention).suits_tensor_cores() ? 1 : 0);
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

int64_t mma_shared_bytes(const AttentionShape& shape, const Tiling& tiling) {
  return (16 * tiling[0] + 2 * tiling[1] * tiling[2]) * (2 * round_up(shape.dim, 16) + 16);
}

// Tiling: warps, keys at a time, stages.
std::vector<Offer> offer_mma(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention) return {};
  const AttentionShape shape(*attention);
  if (!shape.suits_tensor_cores()) return {};
  std::vector<Offer> offers;
  for (const int warps : {2, 3, 4, 8}) {
    for (const auto& [keys, stages] : {std::pair{128, 3}, {128, 2}, {64, 5}, {64, 3}, {64, 2}, {32, 4}, {32, 2}}) {
      const Tiling tiling{warps, keys, stages};
      if (shape.dim + keys > 320 || mma_shared_bytes(shape, tiling) > task.shared_limit()) continue;
      const int64_t blocks = ceil_div(shape.queries, 16 * warps) * shape.key_heads;
      const double per_key = shape.dim * (std::max(warps, 4) + 2) / 32.0 + (300.0 + 200.0 / stages) / keys;
      offers.push_back({tiling, ceil_div(blocks, task.card.multiprocessors) * round_up(shape.keys(), keys) * per_key});
    }
  }
  return offers;
}

Launch write_mma(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  KernelWriter writer = shape.writer(task, {.grid = {ceil_div(shape.queries, 16 * tiling[0])},
                                            .threads = 32 * tiling[0],
                                            .shared_bytes = mma_shared_bytes(shape, tiling)});
  writer.set({{"kKeys", tiling[1]}, {"kStages", tiling[2]}});
  return std::move(writer).finish("attention_mma");
}

int64_t wgmma_shared_bytes(const AttentionShape& shape, const Tiling& tiling) {
  const int slots = tiling[0] * tiling[2];
  return ceil_div(shape.dim, 64) * 128 * (64 + slots * tiling[1]) + 16 * slots + 8;
}

// Tiling: teams, keys at a time, slots of a team's ring, the blocks that share keys.
std::vector<Offer> offer_wgmma(const Task& task) {
  const auto* attention = std::get_if<Attention>(&task.step.work);
  if (!attention || !task.may_use_hopper() || attention->segments.size() > 1) return {};
  const AttentionShape shape(*attention);
  const auto even = [&](const View& view) {
    return shape.batch == 1 || view.strides[0] == view.shape[1] * view.strides[1];
  };
  const Attention::Segment& segment = attention->segments.front();
  if (!shape.suits_tensor_cores() || !even(segment.keys) || !even(segment.values)) return {};
  std::vector<Offer> offers;
  for (const int teams : {2, 1}) {
    for (const auto& [keys, slots] : {std::pair{128, 2}, {96, 2}, {80, 2}, {64, 4}, {64, 3}, {64, 2}, {48, 4}}) {
      for (const int share : {2, 1, 4}) {
        const Tiling tiling{teams, keys, slots, share};
        if (keys % (8 * share) != 0 || wgmma_shared_bytes(shape, tiling) > task.shared_limit()) continue;
        const int64_t blocks = round_up(ceil_div(shape.queries, 64), share) * shape.key_heads;
        const double per_key = shape.dim / (share > 1 ? 12.0 : 9.0) + (8 + 300.0 / keys) / (teams * teams);
        offers.push_back(
            {tiling, ceil_div(blocks, task.card.multiprocessors) * round_up(shape.keys(), keys * teams) * per_key});
      }
    }
  }
  return offers;
}

Launch write_wgmma(const Task& task, const Tiling& tiling) {
  const AttentionShape shape(std::get<Attention>(task.step.work));
  const Attention::Segment& segment = shape.attention.segments.front();
  const int teams = tiling[0];
  const int keys = tiling[1];
  const int share = tiling[3];
  const bool uneven = teams > 1 && shape.dim + keys > 200;
  KernelWriter writer = shape.writer(task, {.grid = {round_up(ceil_div(shape.queries, 64), share)},
                                            .threads = 128 * teams + (uneven ? 128 : 32 * teams),
                                            .cluster = share,
                                            .shared_bytes = wgmma_shared_bytes(shape, tiling),
                                            .maps = {{&segment.keys, keys / share, shape.attention.kv_heads},
                                                     {&segment.values, keys / share, shape.attention.kv_heads}}});
  writer.set(
      {{"kTeams", teams}, {"kKeys", keys}, {"kSlots", tiling[2]}, {"kShare", share}, {"kRegisters", uneven ? 232 : 0}});
  writer.add_wgmma(DType::bf16, keys);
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
  if (!shape.suits_tensor_cores() || shape.dim % 128 != 0 || shape.queries * shape.key_heads > 512) return {};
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
const Family kAttentionMma{"attention_mma", offer_mma, write_mma};
const Family kAttentionWgmma{"attention_wgmma", offer_wgmma, write_wgmma};
const Family kAttentionSplit{"attention_split", offer_split, write_split};

}  // namespace tachy::cuda
