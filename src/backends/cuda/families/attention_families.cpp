// Attention without our tensor core kernels: cuDNN's, and ordinary arithmetic.
#include <utility>

#include "backends/cuda/families/attention_shape.h"
#include "backends/cuda/families/family.h"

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

}  // namespace

const Family kAttentionVendor{"cudnn", offer_vendor, write_vendor};
const Family kAttentionF32{"attention_f32", offer_f32, write_f32};

}  // namespace tachy::cuda
