// Stability's model_config.json, as its package `stable_audio_3` reads it.
#include <algorithm>

#include "engine/settings.h"
#include "models/stable_audio/config.h"

namespace tachy::stable_audio {
namespace {

constexpr auto kPublished = "Stable Audio 3";

TransformerConfig read_stability_transformer(const io::Json& json, int64_t text_width) {
  json.refuse_if_set({"input_concat_dim", "prepend_cond_dim", "timestep_features_logsnr", "causal", "conformer",
                      "cross_attn_rotary_pos_emb", "use_sinusoidal_emb", "use_abs_pos_emb", "sliding_window",
                      "layer_scale"});
  require(json, kPublished,
          {{"global_cond_type", R"("adaLN")", false},
           {"timestep_features_type", R"("expo")", false},
           {"norm_type", R"("rms_norm")", false},
           {"transformer_type", R"("continuous_transformer")"},
           {"timestep_cond_type", R"("global")"},
           {"patch_size", "1"},
           {"project_cond_tokens", "true"},
           {"project_global_cond", "true"},
           {"final_cross_attn_ix", "-1"},
           {"rotary_pos_emb", "true"}});
  for (const char* key : {"cond_token_dim", "global_cond_dim"}) require_size(json[key], text_width, "the text encoder");
  const io::Json none = io::Json::parse("{}", "");
  const io::Json attention = json["attn_kwargs"];
  const io::Json mlp = json.find("ff_kwargs").value_or(none);
  require(attention, kPublished, {{"qk_norm", R"("rms")", false}, {"feat_scale", "false"}});
  require(mlp, kPublished, {{"glu", "true"}});
  mlp.refuse_if_set({"no_bias", "use_conv", "sinusoidal", "dim_out"});
  TransformerConfig c{.layer = {.width = json["embed_dim"].integer(1, kWidest),
                                .is_differential = flag_or(attention, "differential", false),
                                .layout = Layout::stability},
                      .layers = json["depth"].integer(1, 512),
                      .channels = json["io_channels"].integer(1, 4096),
                      .memory_tokens = json.find("num_memory_tokens") ? json["num_memory_tokens"].integer(0, 4096) : 0,
                      .time_features = count_features(json, "timestep_features_dim"),
                      .epsilon = number_or(json.find("norm_kwargs").value_or(none), "eps", 1e-5F),
                      .head_epsilon = number_or(attention, "qk_norm_eps", 1e-6F)};
  set_heads(c.layer, c.layer.width / json["num_heads"].integer(1, c.layer.width), 32, json["num_heads"]);
  c.layer.hidden = hidden_width(mlp, "mult", c.layer.width, 4);
  return c;
}

void read_reach(const io::Json& json, DecoderConfig& c) {
  if (const auto window = json.find("sliding_window")) {
    const std::vector<io::Json> sides = window->items();
    if (sides.size() != 2 || sides[0].text() != sides[1].text()) throw window->unexpected("two equal numbers");
    c.window = sides[0].integer(1, 8);
    return;
  }
  require(json, kPublished, {{"chunk_midpoint_shift", "true", false}});
  const int64_t patches = json["chunk_size"].integer(1, 32 * c.stride);
  if (patches % (2 * c.stride) != 0) throw json["chunk_size"].unexpected("an even multiple of the stride");
  c.chunk = patches / c.stride;
}

DecoderConfig read_stability_decoder(const io::Json& autoencoder, int64_t latent_channels) {
  const io::Json patches = autoencoder["pretransform"]["config"];
  const io::Json bottleneck = autoencoder["bottleneck"]["config"];
  const io::Json json = autoencoder["decoder"]["config"];
  name_among(autoencoder["pretransform"]["type"], {"patched"});
  name_among(autoencoder["bottleneck"]["type"], {"softnorm"});
  autoencoder["decoder"].refuse_if_set({"soft_clip"});
  require(patches, kPublished, {{"oversampling", "1"}, {"postfilter_channels", "0"}});
  require(bottleneck, kPublished, {{"auto_scale", "true", false}, {"noise_augment_dim", "0"}});
  require(json, kPublished, {{"variable_stride", "true", false}, {"dyt", "true"}, {"mapping_bias", "true"}});
  json.refuse_if_set({"conformer", "layer_scale", "feat_scale", "cross_attn"});

  const int64_t width = json["channels"].integer(1, 4096) * only_level(json["c_mults"], 1, 16);
  DecoderConfig c{
      .layer = {.width = width, .is_differential = flag_or(json, "differential", true), .layout = Layout::stability},
      .layers = only_level(json["transformer_depths"], 1, 64),
      .stride = only_level(json["strides"], 1, 64),
      .patch = patches["patch_size"].integer(1, 4096),
      .channels = patches["channels"].integer(1, 2),
      .taps = flag_or(json, "conv_mapping", false) ? 3 : 1,
      .latent_noise = flag_or(bottleneck, "noise_regularize", false) ? 1e-3F : 0,
      .token_noise = json.find("mask_noise") ? static_cast<float>(json["mask_noise"].number(0, 10)) : 0};
  const auto sines = json.find("sinusoidal_blocks");
  c.sine_layers = count_sine_layers(sines ? only_level(*sines, 0, 1024) : 0, c.layers);
  set_heads(c.layer, std::min(size_or(json, "dim_heads", 128, 512), width), 0, json["channels"]);
  c.layer.hidden = hidden_width(json, "ff_mult", width, 3);
  read_reach(json, c);
  require_size(json["latent_dim"], latent_channels, "the transformer");
  require_size(autoencoder["downsampling_ratio"], c.latent_samples(), "the patches and the stride");
  return c;
}

Schedule read_schedule(const io::Json& json) {
  const auto number = [&](const char* key, double usual) { return json.find(key) ? json[key].number(-30, 30) : usual; };
  if (json.find("type") && name_among(json["type"], {"full", "logsnr"}) == "logsnr") {
    return LogSnrSchedule{.noisiest = static_cast<float>(number("anchor_logsnr", -6.2)),
                          .anchor_length = number_or(json, "anchor_length", 2000),
                          .rate = static_cast<float>(number("rate", 1)),
                          .cleanest = static_cast<float>(number("logsnr_end", 2))};
  }
  json.refuse_if_set({"use_sine"});
  const ShiftedSchedule c{number("base_shift", 0.5), number("max_shift", 1.15), number_or(json, "min_length", 256),
                          number_or(json, "max_length", 4096)};
  if (c.shortest >= c.longest) throw json.unexpected("a min_length below max_length");
  return c;
}

io::Json conditioner(const io::Json& list, std::string_view id, std::string_view type) {
  for (const io::Json& entry : list.items()) {
    if (entry["id"].string() != id) continue;
    name_among(entry["type"], {type});
    return entry["config"];
  }
  throw list.unexpected(fmt::format("a conditioner with the id {}", id));
}

void read_conditioners(const io::Json& json, const std::filesystem::path& folder, Config& c) {
  json.refuse_if_set({"pre_encoded_keys"});
  const io::Json prompt = conditioner(json["configs"], "prompt", "t5gemma");
  require(prompt, kPublished, {{"padding_mode", R"("learned")", false}, {"project_out", "false"}});
  c.tokenizer = prompt.find("subfolder") ? prompt["subfolder"].string() : "t5gemma-b-b-ul2";
  if (c.tokenizer.empty() || c.tokenizer.has_parent_path() || c.tokenizer.string().starts_with('.')) {
    throw prompt["subfolder"].unexpected("the name of a folder beside this file");
  }
  c.text =
      read_text_config(io::Json::read(folder / c.tokenizer / "config.json"), size_or(prompt, "max_length", 128, 1024));
  require_size(json["cond_dim"], c.text.width, "the text encoder");
  const io::Json seconds = conditioner(json["configs"], "seconds_total", "number");
  require(seconds, kPublished, {{"fourier_features_type", R"("expo")", false}});
  c.duration = read_duration(seconds, 1);
}

}  // namespace

Config read_stability_config(const std::filesystem::path& folder) {
  const io::Json file = io::Json::read(folder / kStabilityConfig);
  const io::Json diffusion = file["model"]["diffusion"];
  const io::Json autoencoder = file["model"]["pretransform"]["config"];
  Config c{.layout = Layout::stability, .sample_rate = file["sample_rate"].integer(100, 192000)};
  read_conditioners(file["model"]["conditioning"], folder, c);
  require(diffusion, kPublished,
          {{"type", R"("dit")"},
           {"cross_attention_cond_ids", R"(["prompt","seconds_total"])", false},
           {"global_cond_ids", R"(["seconds_total"])", false}});
  diffusion.refuse_if_set({"input_concat_ids", "prepend_cond_ids", "modular_local_cond_configs"});
  c.transformer = read_stability_transformer(diffusion["config"], c.text.width);
  c.transformer.inpaints = diffusion.find_set("local_add_cond_ids") && diffusion["config"].find("local_add_cond_dim");
  if (c.transformer.inpaints) {
    require(diffusion, kPublished, {{"local_add_cond_ids", R"(["inpaint_mask","inpaint_masked_input"])"}});
  }
  c.decoder = read_stability_decoder(autoencoder, c.transformer.channels);

  if (const auto shift = diffusion.find("sampling_distribution_shift_options")) c.schedule = read_schedule(*shift);
  c.is_distilled = name_among(diffusion["diffusion_objective"], {"rf_denoiser", "rectified_flow"}) == "rf_denoiser";
  if (!c.is_distilled) {
    c.usual_steps = 50;
    c.usual_guidance = 7;
  }
  const io::Json encoder = autoencoder["encoder"]["config"];
  c.latent_multiple = std::max<int64_t>(size_or(encoder, "chunk_size", 32) / only_level(encoder["strides"], 1, 64), 1);
  c.most_latents = file["sample_size"].integer(c.decoder.latent_samples(), INT32_MAX) / c.decoder.latent_samples();
  if (const int64_t chunk = c.decoder.chunk; chunk > 0) {
    if (c.latent_multiple % chunk != 0)
      throw autoencoder["decoder"]["config"]["chunk_size"].unexpected("the encoder's");
    if (c.most_latents % chunk != 0) throw file["sample_size"].unexpected("a whole number of the decoder's chunks");
  }
  return c;
}

}  // namespace tachy::stable_audio
