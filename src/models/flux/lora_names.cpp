#include "models/flux/lora_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace tachy::flux {
namespace {

// A name in Black Forest Labs' code, and diffusers' names for its rows.
using Renamings = std::vector<std::pair<std::string, std::vector<std::string>>>;

Renamings double_block(bool is_klein) {
  const std::string in = is_klein ? ".linear_in" : ".net.0.proj";
  const std::string out = is_klein ? ".linear_out" : ".net.2";
  return {{"img_attn.qkv", {"attn.to_q", "attn.to_k", "attn.to_v"}},
          {"txt_attn.qkv", {"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"}},
          {"img_attn.proj", {"attn.to_out.0"}},
          {"txt_attn.proj", {"attn.to_add_out"}},
          {"img_mlp.0", {"ff" + in}},
          {"img_mlp.2", {"ff" + out}},
          {"txt_mlp.0", {"ff_context" + in}},
          {"txt_mlp.2", {"ff_context" + out}},
          {"img_mod.lin", {"norm1.linear"}},
          {"txt_mod.lin", {"norm1_context.linear"}}};
}

Renamings single_block(bool is_klein) {
  if (is_klein) return {{"linear1", {"attn.to_qkv_mlp_proj"}}, {"linear2", {"attn.to_out"}}};
  return {{"linear1", {"attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"}},
          {"linear2", {"proj_out"}},
          {"modulation.lin", {"norm.linear"}}};
}

Renamings ends(bool is_klein) {
  Renamings names{{"img_in", {"x_embedder"}}, {"txt_in", {"context_embedder"}}, {"final_layer.linear", {"proj_out"}}};
  for (const auto& [theirs, ours] : {std::pair{"time", "timestep"}, {"guidance", "guidance"}, {"vector", "text"}}) {
    const std::string embedder = fmt::format("time_{}_embed.{}_embedder", is_klein ? "guidance" : "text", ours);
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

LoraNames::LoraNames(const io::Tensors& weights, const TransformerConfig& config) {
  constexpr std::string_view kWeight = ".weight";
  for (const auto& [name, tensor] : weights) {
    if (tensor.shape.size() != 2 || !name.ends_with(kWeight)) continue;
    add(name.substr(0, name.size() - kWeight.size()), {{name}});
  }
  const auto rename = [&](const std::string& theirs, const std::string& ours, const Renamings& names) {
    for (const auto& [name, parts] : names) {
      LoraTarget target;
      for (const std::string& part : parts)
        target.weights.push_back(fmt::format("transformer.{}{}.weight", ours, part));
      if (weights.contains(target.weights[0])) add(fmt::format("transformer.{}{}", theirs, name), target);
    }
  };
  const bool is_klein = config.family == Family::klein;
  for (int64_t i = 0; i < config.double_blocks; ++i) {
    rename(fmt::format("double_blocks.{}.", i), fmt::format("transformer_blocks.{}.", i), double_block(is_klein));
  }
  for (int64_t i = 0; i < config.single_blocks; ++i) {
    rename(fmt::format("single_blocks.{}.", i), fmt::format("single_transformer_blocks.{}.", i),
           single_block(is_klein));
  }
  rename("", "", ends(is_klein));
  // There the shift comes before the scale.
  add("transformer.final_layer.adaLN_modulation.1", {{"transformer.norm_out.linear.weight"}, true});
}

void LoraNames::add(std::string name, LoraTarget target) {
  std::ranges::replace(name, '.', '_');
  targets_[name] = std::move(target);
}

const LoraTarget* LoraNames::find(std::string module) const {
  std::ranges::replace(module, '.', '_');
  constexpr auto kPrefixes =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"", ""},
                                                                    {"", "transformer_"},
                                                                    {"base_model_model_", "transformer_"},
                                                                    {"diffusion_model_", "transformer_"},
                                                                    {"lora_unet_", "transformer_"},
                                                                    {"lora_transformer_", "transformer_"},
                                                                    {"text_encoder_text_model_", "text_encoder_"},
                                                                    {"lora_te_text_model_", "text_encoder_"},
                                                                    {"lora_te1_text_model_", "text_encoder_"},
                                                                    {"lora_te2_", "text_encoder_2_"},
                                                                    {"lora_te3_", "text_encoder_2_"}});
  for (const auto& [theirs, ours] : kPrefixes) {
    if (!module.starts_with(theirs)) continue;
    const auto found = targets_.find(std::string(ours) + module.substr(theirs.size()));
    if (found != targets_.end()) return &found->second;
  }
  return nullptr;
}

}  // namespace tachy::flux
