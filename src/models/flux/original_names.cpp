#include "models/flux/original_names.h"

#include <algorithm>

#include "core/error.h"

namespace tachy::flux {
namespace {

// A name in Black Forest Labs' code, and diffusers' names for its rows.
using Renamings = std::vector<std::pair<std::string, std::vector<std::string>>>;

Renamings double_block(bool is_flux2) {
  const std::string in = is_flux2 ? ".linear_in" : ".net.0.proj";
  const std::string out = is_flux2 ? ".linear_out" : ".net.2";
  return {{"img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
          {"txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
          {"img_attn.proj", {"attn.to_out.0"}},
          {"txt_attn.proj", {"attn.to_add_out"}},
          {"img_attn.norm.query_norm", {"attn.norm_q"}},
          {"img_attn.norm.key_norm", {"attn.norm_k"}},
          {"txt_attn.norm.query_norm", {"attn.norm_added_q"}},
          {"txt_attn.norm.key_norm", {"attn.norm_added_k"}},
          {"img_mlp.0", {"ff" + in}},
          {"img_mlp.2", {"ff" + out}},
          {"txt_mlp.0", {"ff_context" + in}},
          {"txt_mlp.2", {"ff_context" + out}},
          {"img_mod.lin", {"norm1.linear"}},
          {"txt_mod.lin", {"norm1_context.linear"}}};
}

Renamings single_block(bool is_flux2) {
  const std::vector<std::string> apart{"attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"};
  return {{"linear1", is_flux2 ? std::vector<std::string>{"attn.to_qkv_mlp_proj"} : apart},
          {"linear2", {is_flux2 ? "attn.to_out" : "proj_out"}},
          {"norm.query_norm", {"attn.norm_q"}},
          {"norm.key_norm", {"attn.norm_k"}},
          {"modulation.lin", {"norm.linear"}}};
}

Renamings ends(bool is_flux2) {
  Renamings names{{"img_in", {"x_embedder"}}, {"txt_in", {"context_embedder"}}, {"final_layer.linear", {"proj_out"}}};
  for (const auto& [theirs, ours] : {std::pair{"time", "timestep"}, {"guidance", "guidance"}, {"vector", "text"}}) {
    const std::string embedder = fmt::format("time_{}_embed.{}_embedder", is_flux2 ? "guidance" : "text", ours);
    names.push_back({fmt::format("{}_in.in_layer", theirs), {embedder + ".linear_1"}});
    names.push_back({fmt::format("{}_in.out_layer", theirs), {embedder + ".linear_2"}});
  }
  for (const std::string name :
       {"double_stream_modulation_img", "double_stream_modulation_txt", "single_stream_modulation"}) {
    names.push_back({name + ".lin", {name + ".linear"}});
  }
  return names;
}

}  // namespace

std::vector<HostTensor> JoinedLayer::split(HostTensor tensor, const std::string& place) const {
  const int64_t rows = tensor.shape.empty() ? 0 : tensor.shape[0];
  const int64_t last = (std::ssize(parts) - 1) * part_rows;
  if (rows <= last || (swaps_halves && rows % 2 != 0)) {
    throw Error("{} has shape {}, which does not fit this model", place, to_string(tensor.shape));
  }
  if (swaps_halves) {
    const std::span stored = tensor.as<std::byte>();
    std::vector<std::byte> swapped(stored.size());
    std::ranges::rotate_copy(stored, stored.begin() + std::ssize(stored) / 2, swapped.begin());
    tensor = HostTensor::from(tensor.dtype, tensor.shape, std::move(swapped));
  }
  std::vector<HostTensor> pieces(parts.size(), tensor);
  for (int64_t first = 0; HostTensor & piece : pieces) {
    piece.shape[0] = first < last ? part_rows : rows - last;
    piece.data = {tensor.data, tensor.data.get() + first * (tensor.bytes() / rows)};
    first += part_rows;
  }
  return pieces;
}

std::map<std::string, JoinedLayer> original_layers(const TransformerConfig& config) {
  // There the shift comes before the scale.
  std::map<std::string, JoinedLayer> layers{
      {"final_layer.adaLN_modulation.1", {.parts = {"transformer.norm_out.linear"}, .swaps_halves = true}}};
  const auto add = [&](const std::string& theirs, const std::string& ours, const Renamings& names) {
    for (const auto& [name, parts] : names) {
      JoinedLayer& layer = layers[theirs + name] = {.part_rows = config.width()};
      for (const std::string& part : parts) layer.parts.push_back(fmt::format("transformer.{}{}", ours, part));
    }
  };
  const bool is_flux2 = config.is_flux2();
  for (int64_t i = 0; i < config.double_blocks; ++i) {
    add(fmt::format("double_blocks.{}.", i), fmt::format("transformer_blocks.{}.", i), double_block(is_flux2));
  }
  for (int64_t i = 0; i < config.single_blocks; ++i) {
    add(fmt::format("single_blocks.{}.", i), fmt::format("single_transformer_blocks.{}.", i), single_block(is_flux2));
  }
  add("", "", ends(is_flux2));
  return layers;
}

}  // namespace tachy::flux
