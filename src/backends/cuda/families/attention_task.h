// What the attention families ask about a step.
#pragma once

#include <algorithm>
#include <numbers>

#include "backends/cuda/families/family.h"
#include "backends/cuda/families/kernel_writer.h"
#include "backends/cuda/families/program_source.h"
#include "graph/routines.h"

namespace tachy::cuda {

// For a tile of 16 queries, the two products take one `mma` for so many elements of the keys.
inline constexpr double kElementsPerMma = 64;

struct AttentionTask : Task {
  const Attention& attention = std::get<Attention>(step.work);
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
    const auto suits = [&](const View& view) {
      return view.dtype == DType::u8 || (view.dtype == DType::bf16 && alignment(view, dim) >= 8);
    };
    return attention.scale > 0 && suits(attention.queries) &&
           std::ranges::all_of(attention.segments,
                               [&](const auto& segment) { return suits(segment.keys) && suits(segment.values); });
  }

  [[nodiscard]] bool is_only_masked() const {
    const bool is_coded = attention.causal && !attention.causal->codebooks.empty();
    return suits_tensor_cores() && dim <= 256 && !is_coded && attention.softcap == 0 && !attention.bias;
  }
  // What all kernels on tensor cores can do.
  [[nodiscard]] bool is_plain() const { return is_only_masked() && !attention.causal && !attention.triangular; }

  // Sets what kernels/attention.cuh reads.
  [[nodiscard]] KernelWriter writer(Launch launch, bool with_epilogue = true) const {
    const Attention::Segment& first = attention.segments.front();
    const Attention::Segment& last = attention.segments.back();
    launch.grid[1] = key_heads;
    launch.rows = {{step.length, attention.queries.shape[1]},
                   {first.length, first.keys.shape[1]},
                   {last.length, last.keys.shape[1]}};
    if (attention.causal) launch.rows[1] = {attention.causal->position, INT32_MAX};
    const std::vector<View> codebooks = attention.causal ? attention.causal->codebooks : std::vector<View>{};
    const bool coded = !codebooks.empty();
    const View& fourth = coded ? codebooks[0] : attention.bias ? *attention.bias : last.keys;
    launch.pointers.insert(launch.pointers.begin(),
                           {address_of(attention.queries), address_of(first.keys), address_of(first.values),
                            address_of(fourth), address_of(coded ? codebooks[1] : last.values)});
    KernelWriter writer(plan, step, std::move(launch));
    const auto set_strides = [&](const std::string& name, const std::string& segment, const View& view) {
      writer.set_strides({{name + "BatchStride" + segment, batch > 1 ? view.strides[0] : 0},
                          {name + "Stride" + segment, view.strides[1]}});
    };
    set_strides("kQuery", "", attention.queries);
    set_strides("kKey", "0", first.keys);
    set_strides("kValue", "0", first.values);
    set_strides("kKey", "1", last.keys);
    set_strides("kValue", "1", last.values);
    const Shape bias_strides = attention.bias ? attention.bias->strides : Shape(3);
    writer.set_strides({{"kBiasBatchStride", bias_strides[0]},
                        {"kBiasHeadStride", bias_strides[1]},
                        {"kBiasStride", bias_strides[2]}});
    writer.set_type("T", attention.queries.dtype);
    writer.set({{"kDim", dim},
                {"kGroup", group},
                {"kKeyHeads", attention.kv_heads},
                {"kSegments", std::ssize(attention.segments)},
                {"kTriangular", attention.triangular},
                {"kWindow", attention.causal ? attention.causal->window : 0},
                {"kCapacity", attention.causal ? first.keys.shape[1] : 1},
                {"kKeyBits", coded ? code_bits(codebooks[0].shape[0]) : 0},
                {"kValueBits", coded ? code_bits(codebooks[1].shape[0]) : 0}});
    writer.set_float("kScaleLog2", attention.scale * std::numbers::log2e_v<float>);
    writer.set_float("kCap", attention.softcap > 0 ? attention.softcap / attention.scale : 0);
    writer.set_float("kBiasScale", attention.bias ? 1 / attention.scale : 0);
    if (with_epilogue) writer.add_part(attention.epilogue, dim);
    return writer;
  }
};

}  // namespace tachy::cuda
