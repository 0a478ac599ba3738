#include <fmt/core.h>

#include <array>
#include <string_view>

#include "models/xvla/folder.h"

namespace tachy::xvla {
namespace {

constexpr auto kTokenTable = "vlm.language_model.shared.weight";
constexpr auto kEncodersTable = "vlm.language_model.encoder.embed_tokens.weight";

// Microsoft's own code, which LeRobot used to carry, has other names than transformers.
std::string usual_spelling(std::string name) {
  constexpr auto kOldAndNew = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{".fn.dw.", "."},
       {".ffn.fn.net.", ".ffn."},
       {".ffn.norm.", ".norm2."},
       {".window_attn.norm.", ".norm1."},
       {".channel_attn.norm.", ".norm1."},
       {"_attn.fn.", "_attn."},
       {"vlm.image_proj_norm.", "vlm.multi_modal_projector.image_proj_norm."},
       {"vlm.image_pos_embed.", "vlm.multi_modal_projector.image_position_embed."},
       {"vlm.visual_temporal_embed.", "vlm.multi_modal_projector.visual_temporal_embed."},
       {"language_model.model.", "language_model."}});
  const auto respell = [&](std::string_view old, std::string_view usual) {
    if (const size_t at = name.find(old); at != std::string::npos) name.replace(at, old.size(), usual);
  };
  if (name.starts_with("model.")) respell("model.", "");
  if (name.starts_with("vlm.vision_tower.convs.")) respell(".proj.", ".conv.");
  for (const auto& [old, usual] : kOldAndNew) respell(old, usual);
  return name;
}

}  // namespace

std::unique_ptr<Checkpoint> read_checkpoint(const PolicySpec& spec, Config& config) {
  const Checkpoint::Ties ties{{kTokenTable, kEncodersTable}};
  auto weights = std::make_unique<Checkpoint>(spec.weights, io::OtherTypes::refuse, usual_spelling, ties);
  weights->drop([](const std::string& name) { return name == kEncodersTable || name.ends_with(".final_logits_bias"); });
  PolicySettings settings = spec.settings;
  weights->settings = fmt::format("{}x{} {} {} {} {} {}\n", config.frame_width, config.frame_height, config.views,
                                  spec.token_limit, config.domain, settings.chunk, settings.steps);
  config.old_layout = weights->tensors().contains("vlm.image_projection");
  settings.steps = 1;
  weights->check_against([&](Graph& graph) {
    add_act(graph, "act", *weights, config, settings, {.tokens = spec.token_limit, .pixel_bytes = 3});
  });
  return weights;
}

}  // namespace tachy::xvla
