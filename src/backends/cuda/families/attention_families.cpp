// Attention without our tensor core kernels: cuDNN's, and ordinary arithmetic.
#include <utility>

#include "backends/cuda/families/attention_task.h"

namespace tachy::cuda {
namespace {

Offers offer_vendor(const AttentionTask& task) { return Offers(task.kernels == Kernels::vendor && task.is_plain()); }

Launch write_vendor(const AttentionTask& task, const Tiling& /*tiling*/) {
  const Attention& attention = task.attention;
  Launch launch = write_vendor_epilogue(task, attention.epilogue);
  const auto take = [&](int64_t bytes) {
    return Launch::Address{.byte = std::exchange(launch.own_bytes, launch.own_bytes + round_up(bytes, 256))};
  };
  const auto by_heads = [&](Launch::Address data, const Shape& sizes, const Shape& strides) {
    return Launch::Strided{
        data, {sizes[0], sizes[2] / task.dim, sizes[1], task.dim}, {strides[0], task.dim, strides[1], 1}};
  };
  const auto operand = [&](const View& view) { return by_heads(address_of(view), view.shape, view.strides); };
  const Attention::Segment& first = attention.segments.front();
  const Shape& result = attention.queries.shape;
  Launch::VendorAttention call{operand(attention.queries), operand(first.keys), operand(first.values),
                               by_heads(take(2 * element_count(result)), result, dense_strides(result)),
                               attention.scale};
  if (attention.segments.size() > 1 || first.length) {
    const Shape joined{task.batch, attention.kv_heads, task.keys(), task.dim};
    call.keys = {take(2 * element_count(joined)), joined, dense_strides(joined)};
    call.values = {take(2 * element_count(joined)), joined, dense_strides(joined)};
    call.counts = {take(4 * task.batch), take(4 * task.batch)};
    KernelWriter writer =
        task.writer({.grid = {ceil_div(task.keys() * task.dim / 8, 128)},
                     .threads = 128,
                     .pointers = {call.keys.data, call.values.data, call.counts->front(), call.counts->back()}},
                    false);
    writer.set({{"kAllKeys", task.keys()}});
    launch.before.push_back(std::move(writer).finish("join_keys"));
  }
  launch.vendor = std::move(call);
  return launch;
}

Launch write_f32(const AttentionTask& task, const Tiling& /*tiling*/) {
  return task.writer({.grid = {ceil_div(task.queries, 4)}, .threads = 128}).finish("attention_f32");
}

}  // namespace

const Family kAttentionVendor = make_family<Attention, offer_vendor, write_vendor>("cudnn");
const Family kAttentionF32 = make_family<Attention, only_tiling, write_f32>("attention_f32");

}  // namespace tachy::cuda
