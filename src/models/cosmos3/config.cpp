#include "models/cosmos3/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/settings.h"

namespace tachy::cosmos3 {
namespace {

using io::Json;

constexpr auto kName = "Cosmos3-Edge";

constexpr auto kDomains = std::to_array<Domain>({{"av", 1, 9},
                                                 {"camera_pose", 2, 9},
                                                 {"hand_pose", 3, 57},
                                                 {"pusht", 4, 2},
                                                 {"umi", 6, 10},
                                                 {"bridge_orig_lerobot", 7, 10},
                                                 {"droid_lerobot", 8, 10},
                                                 {"robomind-franka", 8, 10},
                                                 {"galbot", 9, 30},
                                                 {"robomind-franka-dual", 12, 20},
                                                 {"robomind-ur", 13, 10},
                                                 {"agibotworld", 15, 29},
                                                 {"agibot_gear_gripper", 15, 29},
                                                 {"agibot_gear_gripper_ext", 15, 29},
                                                 {"fractal", 20, 10}});

std::vector<float> statistics(const Json& list, double lowest, size_t channels) {
  std::vector<float> numbers;
  for (const Json& item : list.items()) numbers.push_back(static_cast<float>(item.number(lowest, 1e12)));
  if (numbers.size() != channels) throw list.unexpected(fmt::format("a number for each of {} channels", channels));
  return numbers;
}

EncoderConfig read_encoder(const Json& file) {
  require(file, kName,
          {{"is_residual", "true", false},
           {"patch_size", "2", false},
           {"in_channels", "12", false},
           {"scale_factor_spatial", "16", false},
           {"scale_factor_temporal", "4"},
           {"dim_mult", "[1,2,4,4]"},
           {"temperal_downsample", "[false,true,true]"}});
  const size_t channels = file["z_dim"].integer(1, 1024);
  return {file["base_dim"].integer(1, 1024), size_or(file, "num_res_blocks", 2, 16),
          statistics(file["latents_mean"], -1e12, channels), statistics(file["latents_std"], 1e-12, channels)};
}

void read_rotary_pairs(const Json& file, Config& config) {
  std::optional<Json> pairs = file.find("rope_axes_dim");
  if (const std::optional<Json> scaling = file.find("rope_scaling"); scaling && !pairs)
    pairs = scaling->find("mrope_section");
  if (!pairs) return;
  const std::vector<Json> items = pairs->items();
  if (items.size() != config.rotary_pairs.size()) throw pairs->unexpected("three counts");
  std::ranges::transform(items, config.rotary_pairs.begin(), [](const Json& item) { return item.integer(0, kWidest); });
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  const Json file = Json::read(folder / "transformer/config.json");
  require(file, kName,
          {{"_class_name", R"("Cosmos3OmniTransformer")"},
           {"hidden_act", R"("relu2")", false},
           {"action_gen", "true", false},
           {"qk_norm_for_text", "false", false},
           {"use_und_k_norm_for_gen", "true", false},
           {"attention_bias", "false"},
           {"latent_patch_size", "2"},
           {"enable_fps_modulation", "true"},
           {"unified_3d_mrope_reset_spatial_ids", "true"}});
  // Where a key is absent, diffusers' default holds, which is not always Edge's.
  Config config{.depth = size_or(file, "num_hidden_layers", 36, 256),
                .width = size_or(file, "hidden_size", 4096),
                .hidden = size_or(file, "intermediate_size", 12288),
                .heads = size_or(file, "num_attention_heads", 32, 1024),
                .kv_heads = size_or(file, "num_key_value_heads", 8, 1024),
                .head_dim = size_or(file, "head_dim", 128, 256),
                .vocabulary = size_or(file, "vocab_size", 151'936, 1 << 24),
                .domains = size_or(file, "num_embodiment_domains", 32),
                .action_width = file["action_dim"].integer(1, 1024),
                .epsilon = number_or(file, "rms_norm_eps", 1e-6F),
                .theta = number_or(file, "rope_theta", 5e6F),
                .base_fps = number_or(file, "base_fps", 24),
                .timestep_scale = number_or(file, "timestep_scale", 0.001F),
                .encoder = read_encoder(Json::read(folder / "vae/config.json"))};
  if (const auto margin = file.find("unified_3d_mrope_temporal_modality_margin"))
    config.time_margin = margin->integer(0, 1 << 20);
  if (config.head_dim % 2 != 0) throw file["head_dim"].unexpected("an even number");
  if (config.heads % config.kv_heads != 0) {
    throw Error("{}: {} heads cannot share {} key heads", (folder / "transformer/config.json").string(), config.heads,
                config.kv_heads);
  }
  read_rotary_pairs(file, config);
  return config;
}

Domain domain_named(std::string_view name) {
  const auto* found = std::ranges::find(kDomains, name, &Domain::name);
  if (found != kDomains.end()) return *found;
  std::vector<std::string_view> names(kDomains.size());
  std::ranges::transform(kDomains, names.begin(), &Domain::name);
  throw Error("the domain is '{:.40}'; expected one of {}", name, fmt::join(names, ", "));
}

}  // namespace tachy::cosmos3
