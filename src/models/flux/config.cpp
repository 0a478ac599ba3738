#include "models/flux/config.h"

#include <algorithm>
#include <numeric>

#include "engine/settings.h"

namespace tachy::flux {
namespace {

using io::Json;

constexpr auto kName = "FLUX";

std::vector<int64_t> sizes(const Json& list, size_t count, int64_t multiple) {
  std::vector<int64_t> numbers;
  for (const Json& item : list.items()) numbers.push_back(item.integer(1, kWidest));
  if (numbers.size() != count || std::ranges::any_of(numbers, [&](int64_t each) { return each % multiple != 0; })) {
    throw list.unexpected(fmt::format("{} multiples of {}", count, multiple));
  }
  return numbers;
}

Family read_family(const Json& index) {
  const Json name = index["_class_name"];
  if (name.string() == "FluxPipeline") return Family::flux1;
  if (name.string() == "Flux2KleinPipeline") return Family::klein;
  if (name.string() == "Flux2Pipeline") return Family::flux2_dev;
  throw name.unexpected("FluxPipeline, Flux2Pipeline or Flux2KleinPipeline; the other pipelines are not supported");
}

// Where a key is absent, diffusers' default holds, which for FLUX.2 is not klein's.
TransformerConfig read_transformer(const Json& file, const TextConfig& text) {
  const bool is_flux1 = text.family == Family::flux1;
  const std::string text_width = std::to_string(text.width());
  require(file, "a model with this text encoder",
          {{"joint_attention_dim", text_width, text.width() == (is_flux1 ? 4096 : 15360)}});
  require(file, kName,
          {{"_class_name", is_flux1 ? R"("FluxTransformer2DModel")" : R"("Flux2Transformer2DModel")"},
           {"patch_size", "1"},
           {"timestep_guidance_channels", "256"}});
  TransformerConfig config = published(text.family).transformer;
  config.double_blocks = size_or(file, "num_layers", is_flux1 ? 19 : 8, 256);
  config.single_blocks = size_or(file, "num_single_layers", is_flux1 ? 38 : 48, 256);
  config.heads = size_or(file, "num_attention_heads", is_flux1 ? 24 : 48, 256);
  config.head_dim = size_or(file, "attention_head_dim", config.head_dim, 256);
  config.token_width = size_or(file, "in_channels", config.token_width, 1024);
  config.embeds_guidance = flag_or(file, "guidance_embeds", !is_flux1);
  config.hidden = 4 * config.width();
  if (!is_flux1) {
    const double ratio = file.find("mlp_ratio") ? file["mlp_ratio"].number(1, 16) : 3;
    config.hidden = static_cast<int64_t>(ratio * static_cast<double>(config.width()));
    config.theta = number_or(file, "rope_theta", config.theta);
    config.epsilon = number_or(file, "eps", config.epsilon);
    if (config.embeds_guidance && text.family == Family::klein) {
      throw file["guidance_embeds"].unexpected("false, as in klein");
    }
  }
  if (const auto axes = file.find("axes_dims_rope")) config.axes = sizes(*axes, config.axes.size(), 2);
  if (std::reduce(config.axes.begin(), config.axes.end()) != config.head_dim) {
    throw file["attention_head_dim"].unexpected("the sum of axes_dims_rope");
  }
  return config;
}

DecoderConfig read_decoder(const Json& file, const TransformerConfig& transformer) {
  require(file, kName,
          {{"act_fn", R"("silu")"},
           {"out_channels", "3"},
           {"patch_size", "[2,2]"},
           {"up_block_types", R"(["UpDecoderBlock2D","UpDecoderBlock2D","UpDecoderBlock2D","UpDecoderBlock2D"])"}});
  if (4 * file["latent_channels"].integer(1, 256) != transformer.token_width) {
    throw file["latent_channels"].unexpected(
        fmt::format("a quarter of the transformer's {} in_channels", transformer.token_width));
  }
  DecoderConfig config{.blocks = file["layers_per_block"].integer(1, 16) + 1,
                       .groups = size_or(file, "norm_num_groups", 32),
                       .attends = flag_or(file, "mid_block_add_attention", true),
                       .mixes_latents = flag_or(file, "use_post_quant_conv", true),
                       .epsilon = number_or(file, "batch_norm_eps", 1e-4F)};
  config.widths = sizes(file.find_set("decoder_block_out_channels").value_or(file["block_out_channels"]),
                        config.widths.size(), config.groups);
  std::ranges::reverse(config.widths);
  if (transformer.family == Family::flux1) {
    config.scale = static_cast<float>(file["scaling_factor"].number(1e-6, 1e6));
    config.shift = static_cast<float>(file["shift_factor"].number(-1e6, 1e6));
  }
  return config;
}

EncoderConfig read_encoder(const Json& file, const DecoderConfig& decoder) {
  require(file, "FLUX.2",
          {{"in_channels", "3"},
           {"down_block_types",
            R"(["DownEncoderBlock2D","DownEncoderBlock2D","DownEncoderBlock2D","DownEncoderBlock2D"])"}});
  return {sizes(file["block_out_channels"], decoder.widths.size(), decoder.groups),
          flag_or(file, "use_quant_conv", true)};
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  const Json index = Json::read(folder / "model_index.json");
  const Family family = read_family(index);
  Config config{.text = read_text_config(folder, family)};
  config.transformer = read_transformer(Json::read(folder / "transformer/config.json"), config.text);
  const Json vae = Json::read(folder / "vae/config.json");
  config.decoder = read_decoder(vae, config.transformer);
  if (family != Family::flux1) config.encoder = read_encoder(vae, config.decoder);
  config.schedule = read_schedule(Json::read(folder / "scheduler/scheduler_config.json"));
  config.schedule.is_fitted = family != Family::flux1;
  config.contrasts = family == Family::klein && !flag_or(index, "is_distilled", false);
  if (config.contrasts || family == Family::flux2_dev) {
    std::tie(config.usual_steps, config.usual_guidance) = std::pair(50, 4.0);
  } else if (config.transformer.embeds_guidance) {
    std::tie(config.usual_steps, config.usual_guidance) = std::pair(28, 3.5);
  }
  return config;
}

Config published(Family family) {
  if (family == Family::flux1) {
    return {.transformer = {.family = family,
                            .double_blocks = 19,
                            .single_blocks = 38,
                            .heads = 24,
                            .hidden = 12288,
                            .token_width = 64,
                            .axes = {16, 56, 56},
                            .theta = 10'000,
                            .embeds_guidance = true},
            .text = published_text(family),
            .usual_steps = 28,
            .usual_guidance = 3.5};
  }
  const bool is_dev = family == Family::flux2_dev;
  return {.transformer = {.family = family,
                          .double_blocks = is_dev ? 8 : 5,
                          .single_blocks = is_dev ? 48 : 20,
                          .heads = is_dev ? 48 : 24,
                          .hidden = is_dev ? 18'432 : 9216,
                          .token_width = 128,
                          .axes = {32, 32, 32, 32},
                          .theta = 2000,
                          .embeds_guidance = is_dev},
          .text = published_text(family),
          .decoder = {.mixes_latents = true},
          .schedule = {.is_fitted = true},
          .usual_steps = is_dev ? 50 : 4,
          .usual_guidance = is_dev ? 4.0 : 1.0};
}

}  // namespace tachy::flux
