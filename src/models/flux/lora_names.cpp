#include "models/flux/lora_names.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>

namespace tachy::flux {
namespace {

// Theirs, and ours.
using Spelling = std::pair<std::string_view, std::string_view>;

constexpr auto kLoraPrefixes =
    std::to_array<Spelling>({{"", ""},
                             {"", "transformer_"},
                             {"base_model_model_", "transformer_"},
                             {"diffusion_model_", "transformer_"},
                             {"diffusion_model_sformer_", "transformer_transformer_"},
                             {"lora_unet_", "transformer_"},
                             {"lora_transformer_", "transformer_"},
                             {"lycoris_", "transformer_"},
                             {"text_encoder_text_model_", "text_encoder_"},
                             {"lora_te_text_model_", "text_encoder_"},
                             {"lora_te1_text_model_", "text_encoder_"},
                             {"text_encoders_clip_l_transformer_text_model_", "text_encoder_"},
                             {"lora_te2_", "text_encoder_2_"},
                             {"lora_te3_", "text_encoder_2_"},
                             {"text_encoders_t5xxl_transformer_", "text_encoder_2_"}});

constexpr auto kLoraSuffixes = std::to_array<Spelling>({{"", ""},
                                                        // XLabs' double blocks.
                                                        {"qkv_lora1", "img_attn_qkv"},
                                                        {"qkv_lora2", "txt_attn_qkv"},
                                                        {"proj_lora1", "img_attn_proj"},
                                                        {"proj_lora2", "txt_attn_proj"},
                                                        // diffusers before it used PEFT.
                                                        {"to_out", "to_out_0"},
                                                        {"to_out", "out_proj"},
                                                        {"to_q", "q_proj"},
                                                        {"to_k", "k_proj"},
                                                        {"to_v", "v_proj"}});

}  // namespace

LoraNames::LoraNames(const io::Tensors& weights, const TransformerConfig& config) {
  constexpr std::string_view kWeight = ".weight";
  for (const auto& [name, tensor] : weights) {
    if (tensor.shape.size() > 2 || !name.ends_with(kWeight)) continue;
    const std::string module = name.substr(0, name.size() - kWeight.size());
    add(module, {{module}});
  }
  for (auto [name, layer] : original_layers(config)) {
    if (!weights.contains(layer.parts[0] + ".weight")) continue;
    add("transformer." + name, layer);
    // Single blocks as XLabs names them, and double ones after diffusers' `fuse_qkv_projections`.
    const std::string block = "transformer." + name.substr(0, name.rfind('.'));
    if (name.ends_with(".linear2")) add(block + ".proj", layer);
    if (layer.parts.size() < 3) continue;
    layer.parts.resize(3);
    if (name.ends_with(".linear1")) add(block + ".qkv", layer);
    const std::string attention = layer.parts[0].substr(0, layer.parts[0].rfind('.'));
    add(attention + (block.ends_with("txt_attn") ? ".to_added_qkv" : ".to_qkv"), layer);
  }
}

void LoraNames::add(std::string name, JoinedLayer layer) {
  std::ranges::replace(name, '.', '_');
  layers_[name] = std::move(layer);
}

const JoinedLayer* LoraNames::find(std::string module) const {
  std::ranges::replace(module, '.', '_');
  boost::replace_first(module, "_processor_", "_");
  for (const auto& [prefix, our_prefix] : kLoraPrefixes) {
    if (!module.starts_with(prefix)) continue;
    const std::string name = std::string(our_prefix) + module.substr(prefix.size());
    for (const auto& [suffix, our_suffix] : kLoraSuffixes) {
      if (!name.ends_with(suffix)) continue;
      const auto found = layers_.find(name.substr(0, name.size() - suffix.size()).append(our_suffix));
      if (found != layers_.end()) return &found->second;
    }
  }
  return nullptr;
}

}  // namespace tachy::flux
