#include "models/ace_step/config.h"

#include <algorithm>

#include "engine/qwen3_config.h"
#include "engine/settings.h"

namespace tachy::ace_step {
namespace {

using io::Json;

constexpr std::string_view kName = "ACE-Step";
constexpr int64_t kMostLayers = 512;

// A size that another part of the model decides.
void expect_size(const Json& file, const std::string& key, int64_t usual, int64_t expected, std::string_view meaning) {
  if (size_or(file, key, usual) != expected) throw file[key].unexpected(fmt::format("{}, {}", expected, meaning));
}

Layers read_layers(const Json& file) {
  require(file, kName, {{"attention_bias", "false"}});
  for (const auto& [key, value] : file.members()) {
    if (key == "sliding_window" && value.is_null()) throw value.unexpected("a number");
  }
  const Layers usual;
  const Layers layers{.width = size_or(file, "hidden_size", usual.width),
                      .hidden = size_or(file, "intermediate_size", usual.hidden),
                      .heads = size_or(file, "num_attention_heads", usual.heads, 1024),
                      .kv_heads = size_or(file, "num_key_value_heads", usual.kv_heads, 1024),
                      .head_dim = size_or(file, "head_dim", usual.head_dim, 512),
                      .reach = size_or(file, "sliding_window", usual.reach),
                      .theta = number_or(file, "rope_theta", usual.theta),
                      .epsilon = number_or(file, "rms_norm_eps", usual.epsilon)};
  if (layers.heads % layers.kv_heads != 0) throw file["num_key_value_heads"].unexpected("a divisor of the heads");
  if (layers.head_dim % 2 != 0) throw file["head_dim"].unexpected("an even number");
  return layers;
}

Windows read_windows(const Json& file, int64_t layers) {
  const std::optional<Json> list = file.find("layer_types");
  if (!list) return alternating(layers);
  Windows windows;
  for (const Json& type : list->items()) windows.push_back(type.choice({"full_attention", "sliding_attention"}) == 1);
  if (std::ssize(windows) < layers) throw list->unexpected("a type for each layer");
  windows.resize(layers);
  return windows;
}

void read_encoder(const Json& file, Config& config) {
  require(file, kName, {{"_class_name", R"("AceStepConditionEncoder")"}});
  config.encoder = read_layers(file);
  config.lyric_layers = read_windows(file, size_or(file, "num_lyric_encoder_hidden_layers", 8, kMostLayers));
  config.timbre_layers = alternating(size_or(file, "num_timbre_encoder_hidden_layers", 4, kMostLayers));
  expect_size(file, "text_hidden_dim", 1024, config.text.width, "the text encoder's width");
  config.latent_width = size_or(file, "timbre_hidden_dim", 64, 1024);
}

void read_transformer(const Json& file, Config& config) {
  require(file, kName, {{"_class_name", R"("AceStepTransformer1DModel")"}});
  const std::optional<Json> version = file.find("model_version");
  if (!flag_or(file, "is_turbo", false) && !(version && version->text() == R"("turbo")")) {
    throw file.unexpected("is_turbo to be true: the base and SFT models need guidance, which is not supported");
  }
  config.transformer = read_layers(file);
  config.transformer_layers = read_windows(file, size_or(file, "num_hidden_layers", 24, kMostLayers));
  config.patch = size_or(file, "patch_size", 2, 64);
  expect_size(file, "encoder_hidden_size", config.transformer.width, config.encoder.width, "the encoder's width");
  expect_size(file, "audio_acoustic_hidden_dim", 64, config.latent_width, "the width of a latent");
  expect_size(file, "in_channels", 192, 3 * config.latent_width, "three times the width of a latent");
}

// The file lists them in the encoder's order.
nn::SnakeDecoder oobleck(const std::vector<int64_t>& strides, const std::vector<int64_t>& multiples, int64_t width) {
  nn::SnakeDecoder decoder{.strides = {strides.rbegin(), strides.rend()}};
  for (size_t i = strides.size(); i-- > 0;) decoder.widths.push_back(width * multiples[i]);
  decoder.widths.push_back(width);
  return decoder;
}

void read_decoder(const Json& file, Config& config) {
  require(file, kName, {{"_class_name", R"("AutoencoderOobleck")"}});
  const auto sizes = [&](const char* key, std::vector<int64_t> list) {
    if (!file.find(key)) return list;
    list.clear();
    for (const Json& item : file[key].items()) list.push_back(item.integer(1, 64));
    if (list.empty() || list.size() > 8) throw file[key].unexpected("one to eight numbers");
    return list;
  };
  const std::vector<int64_t> strides = sizes("downsampling_ratios", {2, 4, 4, 8, 8});
  const std::vector<int64_t> multiples = sizes("channel_multiples", {1, 2, 4, 8, 16});
  if (multiples.size() != strides.size()) throw file["channel_multiples"].unexpected("one for each downsampling ratio");
  config.decoder = oobleck(strides, multiples, size_or(file, "decoder_channels", 128, 1024));
  if (config.decoder.hop() > 8192 || std::ranges::any_of(strides, [](int64_t stride) { return stride % 2 != 0; })) {
    throw file["downsampling_ratios"].unexpected("even numbers whose product is at most 8192");
  }
  config.decoder.channels = size_or(file, "audio_channels", 2, 2);
  config.sample_rate = size_or(file, "sampling_rate", 44'100, 192'000);
  expect_size(file, "decoder_input_channels", 64, config.latent_width, "the width of a latent");
}

double read_shift(const Json& file) {
  require(file, kName, {{"_class_name", R"("FlowMatchEulerDiscreteScheduler")"}, {"num_train_timesteps", "1", false}});
  file.refuse_if_set({"invert_sigmas", "shift_terminal", "stochastic_sampling", "use_beta_sigmas",
                      "use_dynamic_shifting", "use_exponential_sigmas", "use_karras_sigmas"});
  return number_or(file, "shift", 1);
}

}  // namespace

Windows alternating(int64_t layers) {
  Windows is_sliding(layers);
  for (int64_t i = 0; i < layers; i += 2) is_sliding[i] = true;
  return is_sliding;
}

Config read_config(const std::filesystem::path& folder) {
  Config config{.text = read_qwen3_config(Json::read(folder / "text_encoder/config.json"))};
  read_encoder(Json::read(folder / "condition_encoder/config.json"), config);
  read_transformer(Json::read(folder / "transformer/config.json"), config);
  read_decoder(Json::read(folder / "vae/config.json"), config);
  config.scheduler_shift = read_shift(Json::read(folder / "scheduler/scheduler_config.json"));
  return config;
}

Config published() {
  return {.text = {.vocabulary = 151'669,
                   .layers = 28,
                   .width = 1024,
                   .heads = 16,
                   .kv_heads = 8,
                   .head_dim = 128,
                   .hidden = 3072},
          .transformer = {.width = 2560, .hidden = 9728, .heads = 32},
          .lyric_layers = alternating(8),
          .timbre_layers = alternating(4),
          .transformer_layers = alternating(32),
          .decoder = oobleck({2, 4, 4, 6, 10}, {1, 2, 4, 8, 16}, 128)};
}

}  // namespace tachy::ace_step
