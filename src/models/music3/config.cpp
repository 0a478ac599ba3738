#include "models/music3/config.h"

#include <algorithm>

#include "engine/qwen3_config.h"
#include "engine/settings.h"

namespace tachy::music3 {
namespace {

using io::Json;

constexpr auto kName = "MiniMax Music 3";
constexpr int64_t kMostLayers = 512;
constexpr int64_t kHighestRate = 384'000;

Json read_part(const std::filesystem::path& file, const std::string& class_name) {
  const Json json = Json::read(file);
  if (const std::optional<Json> name = json.find("_class_name")) name_among(*name, {class_name});
  return json;
}

// The key may be absent, and so have its default.
Error wrong(const Json& json, const std::string& key, std::string_view expected) {
  return json.find(key) ? json[key].unexpected(expected) : json.unexpected(fmt::format("{}: {}", key, expected));
}

// For a size that another part of the model fixes.
void expect_size(const Json& json, const std::string& key, int64_t usual, int64_t needed, std::string_view source) {
  if (size_or(json, key, usual) != needed) throw wrong(json, key, fmt::format("{}, {}", needed, source));
}

DepthConfig read_depth(const Json& json, int64_t width) {
  const DepthConfig usual;
  expect_size(json, "hidden_size", 4096, width, "the language model's hidden_size");
  const DepthConfig depth{.layers = size_or(json, "num_layers", usual.layers, kMostLayers),
                          .heads = size_or(json, "num_attention_heads", usual.heads),
                          .hidden = size_or(json, "intermediate_size", usual.hidden),
                          .codebooks = size_or(json, "num_codebooks", usual.codebooks, 64),
                          .codes = size_or(json, "audio_vocab_size", usual.codes),
                          .positions = size_or(json, "max_position_embeddings", usual.positions)};
  if (width % depth.heads != 0) throw wrong(json, "num_attention_heads", "a divisor of hidden_size");
  if (depth.codebooks < 2 || depth.codebooks > depth.positions) {
    throw wrong(json, "num_codebooks", "from 2 to max_position_embeddings");
  }
  return depth;
}

FlowConfig read_flow(const Json& json, const Json& scheduler) {
  require(scheduler, kName, {{"num_train_timesteps", "1", false}, {"invert_sigmas", "true", false}});
  scheduler.refuse_if_set({"use_dynamic_shifting", "shift_terminal", "stochastic_sampling", "use_beta_sigmas",
                           "use_exponential_sigmas", "use_karras_sigmas"});
  const FlowConfig usual;
  const FlowConfig flow{.channels = size_or(json, "in_channels", usual.channels, 4096),
                        .condition = size_or(json, "condition_dim", usual.condition),
                        .layers = size_or(json, "num_layers", usual.layers, kMostLayers),
                        .heads = size_or(json, "num_attention_heads", usual.heads, 1024),
                        .head_dim = size_or(json, "attention_head_dim", usual.head_dim, 512),
                        .hidden = size_or(json, "ff_inner_dim", usual.hidden),
                        .rotated = size_or(json, "rotary_dim", usual.rotated),
                        .time_features = size_or(json, "fourier_embedding_dim", usual.time_features),
                        .shift = number_or(scheduler, "shift", 1)};
  if (flow.rotated % 2 != 0 || flow.head_dim % flow.rotated != 0) {
    throw wrong(json, "rotary_dim", "an even divisor of attention_head_dim");
  }
  if (flow.channels % 2 != 0) throw wrong(json, "in_channels", "an even number");
  if (flow.time_features % 2 != 0) throw wrong(json, "fourier_embedding_dim", "an even number");
  return flow;
}

void read_condition_encoder(const Json& json, Config& config) {
  expect_size(json, "condition_hidden_dim", 4096, config.language.width, "the language model's hidden_size");
  expect_size(json, "num_condition_layers", 8, config.depth.codebooks, "the depth decoder's num_codebooks");
  expect_size(json, "out_dim", 2048, config.flow.condition, "the transformer's condition_dim");
  const auto read = [&](const std::string& side, Rate& rate) {
    rate = {size_or(json, side + "_sampling_rate", rate.samples, kHighestRate),
            size_or(json, side + "_hop_length", rate.hop, 4096)};
  };
  read("input", config.frames);
  read("output", config.latents);
  if (config.latent_count(kHopFrames) != kHopLatents) {
    throw wrong(json, "input_sampling_rate",
                fmt::format("rates and hop lengths that give {} latents for {} frames, where windows are joined",
                            kHopLatents, kHopFrames));
  }
}

VocoderConfig read_vocoder(const Json& json, const Config& config) {
  expect_size(json, "latent_channels", 128, config.flow.channels, "the transformer's in_channels");
  VocoderConfig vocoder;
  vocoder.input = size_or(json, "decoder_input_dim", vocoder.input);
  vocoder.width = size_or(json, "decoder_hidden_dim", vocoder.width);
  vocoder.sample_rate = size_or(json, "sampling_rate", vocoder.sample_rate, kHighestRate);
  if (const std::optional<Json> ratios = json.find("upsampling_ratios")) {
    vocoder.strides.clear();
    for (const Json& ratio : ratios->items()) {
      vocoder.strides.push_back(ratio.integer(2, 64));
      if (vocoder.strides.back() % 2 != 0) throw ratio.unexpected("an even number");
    }
  }
  int64_t hop = 1;
  for (const int64_t stride : vocoder.strides) hop = std::min(hop * stride, kWidest);
  if (hop != config.latents.hop) {
    throw wrong(json, "upsampling_ratios",
                fmt::format("a product of {}, the condition encoder's output_hop_length", config.latents.hop));
  }
  if (vocoder.width >> vocoder.strides.size() == 0) {
    throw wrong(json, "decoder_hidden_dim", "enough for each block to halve");
  }
  return vocoder;
}

}  // namespace

// In the reference's order, which decides how it rounds.
int64_t Config::latent_count(int64_t count) const {
  const double exact = static_cast<double>(count * latents.samples) / frames.samples * frames.hop / latents.hop;
  return std::max<int64_t>(static_cast<int64_t>(exact), 1);
}

Config read_config(const std::filesystem::path& folder) {
  const auto part = [&](const char* name, const char* class_name) {
    return read_part(folder / name / "config.json", class_name);
  };
  require(Json::read(folder / "modular_model_index.json"), kName, {{"_blocks_class_name", R"("MiniMaxMusic3Blocks")"}});
  const Json language = Json::read(folder / "language_model/config.json");
  require(language, kName, {{"tie_word_embeddings", "false"}});
  Config config{.language = read_qwen3_config(language)};
  if (config.language.vocabulary < kFirstCode + kSemanticCodes) {
    throw wrong(language, "vocab_size", fmt::format("at least {}, with the audio codes", kFirstCode + kSemanticCodes));
  }
  config.depth = read_depth(part("rvq_depth_decoder", "MiniMaxMusic3RVQDepthDecoder"), config.language.width);
  config.flow = read_flow(part("transformer", "MiniMaxMusic3Transformer1DModel"),
                          read_part(folder / "scheduler/scheduler_config.json", "FlowMatchEulerDiscreteScheduler"));
  read_condition_encoder(part("condition_encoder", "MiniMaxMusic3ConditionEncoder"), config);
  config.vocoder = read_vocoder(part("vocoder", "MiniMaxMusic3Vocoder"), config);
  return config;
}

}  // namespace tachy::music3
