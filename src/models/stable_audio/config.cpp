#include "models/stable_audio/config.h"

#include <algorithm>

#include "engine/settings.h"
#include "io/tokenizers/tokenizer_config.h"

namespace tachy::stable_audio {
namespace {

constexpr auto kModel = "Stable Audio 3";

TransformerConfig read_diffusers_transformer(const io::Json& json, int64_t text_width) {
  require(json, kModel, {{"_class_name", R"("StableAudio3DiTModel")"}, {"patch_size", "1"}});
  for (const char* key : {"cond_token_dim", "global_cond_dim"}) require_size(json[key], text_width, "the text encoder");
  TransformerConfig c{.layer = {.width = json["embed_dim"].integer(1, kWidest),
                                .is_differential = flag_or(json, "use_differential_attention", true)},
                      .layers = json["depth"].integer(1, 512),
                      .channels = json["io_channels"].integer(1, 4096),
                      .memory_tokens = json["num_memory_tokens"].integer(0, 4096),
                      .time_features = count_features(json, "timestep_features_dim")};
  set_heads(c.layer, c.layer.width / json["num_heads"].integer(1, c.layer.width), 0, json["num_heads"]);
  c.layer.hidden = hidden_width(json, "ff_mult", c.layer.width, 4);
  return c;
}

DecoderConfig read_diffusers_decoder(const io::Json& json, int64_t latent_channels) {
  require(json, kModel, {{"_class_name", R"("AutoencoderSAME")"}});
  require_size(json["latent_dim"], latent_channels, "the transformer");
  const int64_t width = json["encoder_channels"].integer(1, 4096) * only_level(json["encoder_c_mults"], 1, 16);
  DecoderConfig c{.layer = {.width = width, .is_differential = flag_or(json, "use_differential_attention", true)},
                  .layers = only_level(json["encoder_transformer_depths"], 1, 64),
                  .stride = only_level(json["encoder_strides"], 1, 64),
                  .patch = json["patch_size"].integer(1, 4096),
                  .channels = size_or(json, "audio_channels", 2, 2),
                  .window = size_or(json, "sliding_window", 1, 8)};
  c.sine_layers = count_sine_layers(only_level(json["decoder_sinusoidal_blocks"], 0, 1024), c.layers);
  set_heads(c.layer, std::min(json["dim_heads"].integer(1, 512), width), 0, json["dim_heads"]);
  c.layer.hidden = hidden_width(json, "ff_mult", width, 3);
  return c;
}

}  // namespace

int64_t only_level(const io::Json& list, int64_t lowest, int64_t highest) {
  if (list.items().size() != 1) throw list.unexpected("one level, as in Stable Audio 3");
  return list.items()[0].integer(lowest, highest);
}

void set_heads(LayerConfig& layer, int64_t head_dim, int64_t fewest_turned, const io::Json& setting) {
  layer.head_dim = head_dim;
  layer.turned = std::max(head_dim / 2, fewest_turned);
  if (head_dim % 4 != 0 || head_dim > 512 || layer.width % head_dim != 0 || head_dim % layer.turned != 0) {
    throw setting.unexpected(fmt::format("a number that divides the width of {} into heads such as 64", layer.width));
  }
}

int64_t hidden_width(const io::Json& file, const std::string& key, int64_t width, double usual_ratio) {
  return static_cast<int64_t>(static_cast<double>(width) * (file.find(key) ? file[key].number(1, 16) : usual_ratio));
}

int64_t count_features(const io::Json& file, const std::string& key) {
  const int64_t count = size_or(file, key, 256, 4096);
  if (count % 4 != 0) throw file[key].unexpected("a multiple of 4");
  return count;
}

DurationConfig read_duration(const io::Json& file, double usual_longest) {
  constexpr double kHour = 3600;
  const DurationConfig c{.features = count_features(file, "fourier_dim"),
                         .shortest = file.find("min_val") ? file["min_val"].number(0, kHour) : 0,
                         .longest = file.find("max_val") ? file["max_val"].number(1, kHour) : usual_longest};
  if (c.shortest >= c.longest) throw file["min_val"].unexpected("less than max_val");
  return c;
}

// Both references make one layer fewer than the setting says.
int64_t count_sine_layers(int64_t setting, int64_t layers) { return std::clamp<int64_t>(setting - 1, 0, layers); }

void require_size(const io::Json& size, int64_t expected, std::string_view of) {
  if (size.integer(1, INT32_MAX) != expected) throw size.unexpected(fmt::format("{}, to fit {}", expected, of));
}

Config read_diffusers_config(const std::filesystem::path& folder) {
  name_among(io::Json::read(folder / "model_index.json")["_class_name"], {"StableAudio3Pipeline"});
  Config c;
  const auto longest = io::read_tokenizer_config(folder / c.tokenizer).find("model_max_length");
  const auto rows = static_cast<int64_t>(std::min(longest ? longest->number(2, 1e40) : 256.0, 256.0));
  c.text = read_text_config(io::Json::read(folder / "text_encoder/config.json"), rows);

  const io::Json duration = io::Json::read(folder / "duration_embedder/config.json");
  require_size(duration["output_dim"], c.text.width, "the text encoder");
  c.duration = read_duration(duration, c.duration.longest);
  c.transformer = read_diffusers_transformer(io::Json::read(folder / "transformer/config.json"), c.text.width);
  const io::Json vae = io::Json::read(folder / "vae/config.json");
  c.decoder = read_diffusers_decoder(vae, c.transformer.channels);
  c.sample_rate = vae["sampling_rate"].integer(100, 192000);

  const io::Json scheduler = io::Json::read(folder / "scheduler/scheduler_config.json");
  require(scheduler, kModel,
          {{"_class_name", R"("FlowMatchEulerDiscreteScheduler")", false}, {"num_train_timesteps", "1", false}});
  if (number_or(scheduler, "shift", 1) != 1) throw scheduler["shift"].unexpected("1, as in Stable Audio 3");
  scheduler.refuse_if_set({"use_dynamic_shifting", "invert_sigmas", "shift_terminal", "use_karras_sigmas",
                           "use_exponential_sigmas", "use_beta_sigmas"});
  c.is_distilled = flag_or(scheduler, "stochastic_sampling", false);
  if (!c.is_distilled) c.usual_steps = 100;
  return c;
}

}  // namespace tachy::stable_audio
