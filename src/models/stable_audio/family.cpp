// Stable Audio 3, medium and small, as a text-to-sound model.
#include <algorithm>

#include "engine/checks.h"
#include "io/tokenizers/tokenizer.h"
#include "models/stable_audio/checkpoint.h"
#include "models/stable_audio/pipeline.h"

namespace tachy::stable_audio {
namespace {

// Small exists only in Stability's layout.
Config published_small() {
  constexpr Layout kLayout = Layout::stability;
  return {.layout = kLayout,
          .transformer = {.layer = {.width = 1024, .hidden = 4096, .is_differential = false, .layout = kLayout},
                          .layers = 20,
                          .epsilon = 1e-5F,
                          .inpaints = true},
          .decoder = {.layer = {.width = 768, .hidden = 2304, .layout = kLayout},
                      .layers = 6,
                      .sine_layers = 0,
                      .chunk = 2,
                      .taps = 3,
                      .latent_noise = 1e-3F,
                      .token_noise = 0.01F},
          .most_latents = 1292,
          .latent_multiple = 2};
}

Config config_of(const Source& source) {
  if (source.is_preset()) return source.name == "stable-audio3" ? Config() : published_small();
  return exists(source.path / "model_index.json") ? read_diffusers_config(source.path)
                                                  : read_stability_config(source.path);
}

class StableAudio final : public SoundModel {
 public:
  StableAudio(const Source& source, const Options& options) : SoundModel(source, options), config_(config_of(source)) {
    if (source.is_preset()) {
      if (const auto layers = options.integer(kLayers)) {
        config_.text.layers = config_.transformer.layers = config_.decoder.layers = *layers;
      }
      weights_ = std::make_unique<nn::RandomWeights>(1, 1);
      return;
    }
    tokenizer_.emplace(source.path / config_.tokenizer / "tokenizer.json");
    weights_ = read_checkpoint(source.path, config_);
  }

  [[nodiscard]] SoundSpec spec() const override {
    const int64_t tenths = 10 * config_.most_latents * config_.decoder.latent_samples() / config_.sample_rate;
    const double most = std::min(config_.duration.longest, static_cast<double>(tenths) / 10);
    return {.sample_rate = config_.sample_rate,
            .channels = config_.decoder.channels,
            .usual_seconds = std::min(10.0, most),
            .timed_seconds = std::min(120.0, most),
            .most_seconds = most,
            .usual_steps = config_.usual_steps,
            .usual_guidance = config_.usual_guidance,
            .noise_width = config_.transformer.channels,
            .main_entry = Pipeline::kStep};
  }

  Blueprint blueprint_for(const SoundRequest& request) override {
    return Pipeline(*weights_, config_, request).blueprint();
  }

  std::vector<float> generate(SoundRequest& request, Runner& runner) override {
    const Pipeline pipeline(*weights_, config_, request);
    const std::vector<int32_t> made_up(config_.text.rows);
    const std::vector<int32_t> tokens = request.is_made_up ? made_up : tokenize(request.prompt);
    runner.load(pipeline.blueprint());
    return generate_sound(pipeline, tokens, request.is_made_up ? made_up : tokenize(""), request, runner);
  }

  [[nodiscard]] std::vector<std::string> describe_network() const override {
    return {
        fmt::format("layout     {}, {}", config_.layout == Layout::diffusers ? "diffusers'" : "Stability's",
                    config_.is_distilled ? "distilled" : "base model"),
        fmt::format("layers     {} that are {} wide, and {} in a decoder that is {} wide", config_.transformer.layers,
                    config_.transformer.layer.width, config_.decoder.layers, config_.decoder.layer.width)};
  }

 private:
  [[nodiscard]] std::vector<int32_t> tokenize(std::string_view text) const {
    const io::Tokenizer& tokenizer = tokenizer_.value();
    std::vector<int32_t> tokens = tokenizer.encode(text, io::Tokenizer::Specials::as_text);
    tokens.insert(tokens.begin(), tokenizer.first_tokens().begin(), tokenizer.first_tokens().end());
    tokens.insert(tokens.end(), tokenizer.last_tokens().begin(), tokenizer.last_tokens().end());
    if (std::ssize(tokens) > config_.text.rows) {
      throw Error("the prompt has {} tokens; this model reads at most {}. Shorten it", tokens.size(),
                  config_.text.rows);
    }
    check_tokens(tokens, config_.text.vocabulary);
    return tokens;
  }

  Config config_;
  std::optional<io::Tokenizer> tokenizer_;  // Of a checkpoint.
  std::unique_ptr<nn::WeightSource> weights_;
};

// Stable Audio Open is claimed too, so that it is refused for what differs.
bool recognises(const std::filesystem::path& path) {
  return pipeline_class(path).starts_with("StableAudio") ||
         setting_in(path / kStabilityConfig, "model_type").starts_with("diffusion_cond");
}

}  // namespace

extern const Family kFamily{
    "Stable Audio 3", sound::kTask, recognises, open<StableAudio>, {"stable-audio3", "stable-audio3-small"}, {kLayers}};

}  // namespace tachy::stable_audio
