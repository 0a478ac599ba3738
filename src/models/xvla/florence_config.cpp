// The defaults in this file are transformers'.
#include <fmt/core.h>

#include <array>

#include "engine/settings.h"
#include "models/xvla/folder.h"

namespace tachy::xvla {
namespace {

using io::Json;

constexpr int64_t kMostStages = 8;
constexpr int64_t kLargestFilter = 16;

Fn read_activation(const Json& config) {
  constexpr std::array kFunctions{Fn::gelu_erf, Fn::gelu_tanh, Fn::gelu_tanh, Fn::silu};
  const auto name = config.find("activation_function");
  return name ? kFunctions.at(name->choice({"gelu", "gelu_new", "gelu_pytorch_tanh", "silu"})) : Fn::gelu_erf;
}

int64_t read_divisor(const Json& count, int64_t width) {
  if (width % count.integer(1, width) != 0) throw count.unexpected(fmt::format("a divisor of the width, {}", width));
  return count.integer(1, width);
}

std::vector<Davit::Stage> read_stages(const Json& config) {
  const Json usual = Json::parse(R"({"embed_dim": [128, 256, 512, 1024], "depths": [1, 1, 9, 1],
      "num_heads": [4, 8, 16, 32], "num_groups": [4, 8, 16, 32], "patch_size": [7, 3, 3, 3],
      "patch_stride": [4, 2, 2, 2], "patch_padding": [3, 1, 1, 1], "patch_prenorm": [false, true, true, true]})",
                                 "the defaults of Florence-2's vision_config");
  const auto list = [&](const std::string& key) { return config.find(key).value_or(usual[key]); };
  const Json widths = config.find("dim_embed").value_or(list("embed_dim"));
  const size_t count = widths.items().size();
  if (count < 1 || count > kMostStages) throw widths.unexpected(fmt::format("from 1 to {} widths", kMostStages));
  std::vector<Davit::Stage> stages;
  for (size_t i = 0; i < count; ++i) {
    const auto own = [&](const std::string& key) {
      if (list(key).items().size() < count)
        throw list(key).unexpected(fmt::format("a value for each of {} stages", count));
      return list(key).items()[i];
    };
    const int64_t width = widths.items()[i].integer(2, kWidest);
    stages.push_back({width, own("depths").integer(0, kWidest), read_divisor(own("num_heads"), width),
                      read_divisor(own("num_groups"), width), own("patch_size").integer(1, kLargestFilter),
                      own("patch_stride").integer(1, kLargestFilter), own("patch_padding").integer(0, kLargestFilter),
                      own("patch_prenorm").boolean()});
  }
  return stages;
}

Davit read_davit(const Json& config) {
  if (const auto type = config.find("model_type")) name_among(*type, {"florence_vision", "davit"});
  require(config, "Florence-2",
          {{"in_channels", "3"}, {"image_feature_source", R"(["spatial_avg_pool","temporal_avg_pool"])"}});
  Davit davit{.stages = read_stages(config)};
  davit.window = size_or(config, "window_size", davit.window, 64);
  if (const auto ratio = config.find("mlp_ratio")) davit.mlp_ratio = ratio->number(0.5, 64);
  davit.qkv_bias = flag_or(config, "qkv_bias", davit.qkv_bias);
  davit.activation = read_activation(config);
  davit.positions = size_or(config, "max_position_embeddings", davit.positions);
  davit.frames = size_or(config, "max_temporal_embeddings", davit.frames);
  if (const auto table = config.find("image_pos_embed")) {
    name_among((*table)["type"], {"learned_abs_2d"});
    davit.positions = (*table)["max_pos_embeddings"].integer(1, kWidest);
  }
  if (const auto table = config.find("visual_temporal_embedding")) {
    name_among((*table)["type"], {"COSINE"});
    davit.frames = (*table)["max_temporal_embeddings"].integer(1, kWidest);
  }
  return davit;
}

Bart read_bart(const Json& config) {
  if (const auto type = config.find("model_type")) name_among(*type, {"bart", "florence2_language"});
  require(config, "Florence-2", {{"is_decoder", "false"}, {"is_causal", "false"}});
  const Bart bart{.width = size_or(config, "d_model", 1024),
                  .hidden = size_or(config, "encoder_ffn_dim", 4096),
                  .depth = size_or(config, "encoder_layers", 12),
                  .heads = size_or(config, "encoder_attention_heads", 16),
                  .vocabulary = size_or(config, "vocab_size", 50265, INT32_MAX),
                  .positions = size_or(config, "max_position_embeddings", 1024),
                  .activation = read_activation(config),
                  .scales_text = flag_or(config, "scale_embedding", false)};
  if (bart.width % bart.heads != 0) throw config.unexpected("encoder_attention_heads to divide d_model");
  return bart;
}

}  // namespace

void read_florence_config(const Json& file, Config& config) {
  config.vision = read_davit(file["vision_config"]);
  config.language = read_bart(file["text_config"]);
}

}  // namespace tachy::xvla
