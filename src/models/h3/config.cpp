#include "models/h3/config.h"

#include <algorithm>

#include "engine/qwen3_vl_files.h"
#include "engine/settings.h"

namespace tachy::h3 {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kModel = "MiniMax H3";
constexpr int64_t kMostLayers = 256;

Shape sizes_in(const Json& list, int64_t highest) {
  constexpr size_t kLongestList = 8;
  Shape sizes;
  for (const Json& item : list.items()) sizes.push_back(item.integer(1, highest));
  if (sizes.empty() || sizes.size() > kLongestList) throw list.unexpected("1 to 8 numbers");
  return sizes;
}

Shape sizes_or(const Json& file, const std::string& key, const Shape& usual, int64_t highest) {
  return file.find(key) ? sizes_in(file[key], highest) : usual;
}

void check_setting(bool holds, const Json& file, const std::string& key, std::string_view expected) {
  if (!holds) throw file[key].unexpected(expected);
}

Statistics read_statistics(const Json& file, int64_t usual_channels) {
  const int64_t channels = size_or(file, "latent_channels", usual_channels, 256);
  const auto read = [&](const char* key, double lowest) {
    std::vector<float> numbers;
    for (const Json& item : file[key].items()) numbers.push_back(static_cast<float>(item.number(lowest, 1e6)));
    check_setting(std::ssize(numbers) == channels, file, key, "a number for each of the latent_channels");
    return numbers;
  };
  return {read("latents_mean", -1e6), read("latents_std", 1e-6)};
}

TransformerConfig read_transformer(const Json& file) {
  require(file, kModel,
          {{"_class_name", R"("MiniMaxH3Transformer3DModel")"}, {"patch_size", "[1,2,2]"}, {"freq_dim", "256"}});
  const TransformerConfig usual;
  const TransformerConfig c{.layers = size_or(file, "num_layers", usual.layers, kMostLayers),
                            .refiner_layers = size_or(file, "num_refiner_layers", usual.refiner_layers, kMostLayers),
                            .width = size_or(file, "hidden_size", usual.width),
                            .heads = size_or(file, "num_attention_heads", usual.heads, 256),
                            .head_dim = size_or(file, "attention_head_dim", usual.head_dim, 256),
                            .hidden = size_or(file, "ffn_dim", usual.hidden),
                            .time_hidden = size_or(file, "time_embed_hidden_dim", usual.time_hidden),
                            .time_width = size_or(file, "time_embed_dim", usual.time_width),
                            .axis_pairs = size_or(file, "rope_freq_dim", usual.axis_pairs),
                            .theta = number_or(file, "rope_theta", usual.theta),
                            .epsilon = number_or(file, "norm_eps", usual.epsilon),
                            .head_epsilon = number_or(file, "qk_norm_eps", usual.head_epsilon),
                            .final_epsilon = number_or(file, "final_norm_eps", usual.final_epsilon)};
  check_setting(c.head_dim % 2 == 0, file, "attention_head_dim", "an even number");
  check_setting(6 * c.axis_pairs <= c.head_dim, file, "rope_freq_dim", "at most a sixth of attention_head_dim");
  return c;
}

EncoderConfig read_encoder(const Json& file) {
  require(file, kModel,
          {{"_class_name", R"("AutoencoderKLMiniMaxH3")"},
           {"in_channels", "3"},
           {"out_channels", "3"},
           {"spatial_padding_mode", R"("reflect")"},
           {"clip_length", "17"},
           {"token_drop", "3"}});
  const EncoderConfig usual;
  EncoderConfig c{.widths = sizes_or(file, "block_out_channels", usual.widths, kWidest),
                  .strides = sizes_or(file, "spatial_downsample_factors", usual.strides, 2),
                  .time_strides = sizes_or(file, "temporal_downsample_factors", usual.time_strides, 2),
                  .layers = size_or(file, "layers_per_block", usual.layers, 16),
                  .groups = size_or(file, "norm_num_groups", usual.groups),
                  .epsilon = number_or(file, "norm_eps", usual.epsilon)};
  check_setting(c.strides.size() == c.widths.size() && element_count(c.strides) == kLatentPixels, file,
                "spatial_downsample_factors", "one for each block, with a product of 16");
  check_setting(c.time_strides.size() == c.widths.size() && element_count(c.time_strides) == kLatentFrames, file,
                "temporal_downsample_factors", "one for each block, with a product of 4");
  for (size_t i = 0; i < c.widths.size(); ++i) {
    check_setting(c.time_strides[i] <= c.strides[i], file, "temporal_downsample_factors",
                  "none above its block's spatial factor");
    check_setting(c.widths[i] % c.groups == 0, file, "block_out_channels", "multiples of norm_num_groups");
  }
  return c;
}

DecoderConfig read_decoder(const Json& file) {
  const DecoderConfig usual;
  const int64_t head_dim = size_or(file, "decoder_attention_head_dim", usual.head_dim, 256);
  const auto ratio = file.find("decoder_rope_dim_ratio");
  const auto turned = static_cast<int64_t>(static_cast<double>(head_dim) * (ratio ? ratio->number(0, 1) : 0.75));
  check_setting(head_dim % 2 == 0, file, "decoder_attention_head_dim", "an even number");
  check_setting(turned > 0 && turned % 6 == 0, file, "decoder_rope_dim_ratio", "a multiple of 6 of a head's columns");
  return {.layers = size_or(file, "decoder_num_layers", usual.layers, kMostLayers),
          .heads = size_or(file, "decoder_num_attention_heads", usual.heads, 256),
          .head_dim = head_dim,
          .registers = size_or(file, "decoder_num_register_tokens", usual.registers, 256),
          .widening = size_or(file, "decoder_ffn_mult", usual.widening, 16),
          .axis_pairs = turned / 6,
          .theta = number_or(file, "decoder_rope_theta", usual.theta),
          .epsilon = number_or(file, "decoder_norm_eps", usual.epsilon)};
}

VocoderConfig read_vocoder(const Json& file) {
  require(file, kModel, {{"_class_name", R"("AutoencoderKLMiniMaxH3Audio")"}});
  const VocoderConfig usual;
  VocoderConfig c{.input_width = size_or(file, "latent_dim", usual.input_width),
                  .width = size_or(file, "decoder_dim", usual.width),
                  .rates = sizes_or(file, "decoder_rates", usual.rates, 16),
                  .upsampling_taps = sizes_or(file, "decoder_kernel_sizes", usual.upsampling_taps, 64),
                  .block_taps = sizes_or(file, "resblock_kernel_sizes", usual.block_taps, 63)};
  if (const auto lists = file.find("resblock_dilation_sizes")) {
    c.dilations.clear();
    for (const Json& list : lists->items()) c.dilations.push_back(sizes_in(list, 64));
  }
  const auto keeps_rate = [](int64_t taps, int64_t rate) { return taps >= rate && (taps - rate) % 2 == 0; };
  check_setting(std::ranges::equal(c.upsampling_taps, c.rates, keeps_rate), file, "decoder_kernel_sizes",
                "each of the decoder_rates, plus an even number");
  check_setting(c.width >> c.rates.size() > 0, file, "decoder_dim", "a width that can be halved for each rate");
  const auto is_odd = [](int64_t taps) { return taps % 2 == 1; };
  check_setting(c.block_taps.size() == c.dilations.size() && std::ranges::all_of(c.block_taps, is_odd), file,
                "resblock_kernel_sizes", "an odd number for each of the resblock_dilation_sizes");
  check_setting(size_or(file, "sampling_rate", usual.sample_rate(), 192'000) == c.sample_rate(), file, "sampling_rate",
                "40 times the product of the decoder_rates, at which the sound keeps time with the frames");
  return c;
}

float read_shift(const fs::path& folder) {
  const Json file = Json::read(folder / "scheduler_config.json");
  require(file, kModel, {{"_class_name", R"("MiniMaxH3Scheduler")"}, {"stochastic_sampling", "false"}});
  // Both forms are Euler's step.
  if (const auto form = file.find("euler_update_form")) name_among(*form, {"blend", "velocity"});
  return file.find("shift") ? static_cast<float>(file["shift"].number(0.01, 100)) : Config().video_shift;
}

void read_index(const fs::path& folder, Config& c) {
  if (exists(folder / "fastvideo_inference.json")) {
    throw Error("{} has fastvideo_inference.json, so it needs FastVideo's sampler, which is not supported",
                folder.string());
  }
  const Json index = Json::read(index_file(folder));
  if (index["_class_name"].string() == "MiniMaxH3Pipeline") {
    throw Error("{} is in MiniMax's own layout; expected diffusers', which is the top folder of MiniMaxAI/MiniMax-H3",
                folder.string());
  }
  require(index, kModel,
          {{"_class_name", R"("MiniMaxH3ModularPipeline")"}, {"_blocks_class_name", R"("MiniMaxH3Blocks")"}});
  for (const auto& [name, part] : index.members()) {
    if (!part.is_list() || part.items().size() != 3 || !part.items()[2].is_object()) continue;
    const auto subfolder = part.items()[2].find_set("subfolder");
    if (subfolder && subfolder->string() != name) throw subfolder->unexpected(name);
  }
  c.short_edge = size_or(index, "canvas_short_edge", c.short_edge);
  c.most_pixels = size_or(index, "canvas_max_pixels", c.most_pixels, INT32_MAX);
}

}  // namespace

fs::path index_file(const fs::path& folder) {
  const fs::path modular = folder / "modular_model_index.json";
  return exists(modular) ? modular : folder / "model_index.json";
}

Config read_config(const fs::path& folder) {
  Config c;
  read_index(folder, c);
  const Json qwen = Json::read(folder / "text_encoder/config.json");
  c.text = read_qwen3_vl_config(qwen);
  check_setting(c.text.text.depth > kTextLayers, qwen["text_config"], "num_hidden_layers", "more than 50");
  check_setting(c.text.patch * nn::kQwenMerge == kRowPixels, qwen["vision_config"], "patch_size", "16");
  c.text.text.depth = kTextLayers;
  c.processor = read_qwen3_vl_processor(folder / "processor", c.text.patch);
  c.transformer = read_transformer(Json::read(folder / "transformer/config.json"));

  const Json video = Json::read(folder / "vae/config.json");
  c.encoder = read_encoder(video);
  c.decoder = read_decoder(video);
  c.video = read_statistics(video, c.video.channels());
  const Json audio = Json::read(folder / "audio_vae/config.json");
  c.vocoder = read_vocoder(audio);
  c.audio = read_statistics(audio, c.audio.channels());
  c.video_shift = read_shift(folder / "scheduler");
  c.audio_shift = read_shift(folder / "audio_scheduler");
  return c;
}

}  // namespace tachy::h3
