// ACE-Step 1.5's turbo models, which turn a style and lyrics into a song.
#include <cmath>

#include "engine/checkpoint.h"
#include "engine/checks.h"
#include "models/ace_step/pipeline.h"
#include "nn/audio/weight_norm.h"
#include "nn/flow.h"
#include "tasks/sound/decoding.h"

namespace tachy::ace_step {
namespace {

constexpr auto kShift = Option::number("shift", "How much the steps crowd at the noisy end (default: 3)", 0.1, 100)
                            .in(Option::Use::request);

std::string usual_name(const std::string& name) {
  constexpr std::string_view kWithHead = "text_encoder.model.";
  return name.starts_with(kWithHead) ? "text_encoder." + name.substr(kWithHead.size())
                                     : nn::usual_weight_norm_name(name);
}

// The second is for guidance, and diffusers never reads the third.
bool is_unused(const std::string& name) {
  return name.starts_with("vae.encoder.") || name == "condition_encoder.null_condition_emb" ||
         name == "condition_encoder.timbre_encoder.special_token" || name == "text_encoder.lm_head.weight" ||
         name.ends_with(".inv_freq");
}

std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config) {
  const std::vector<std::string> parts{"text_encoder", "condition_encoder", "transformer", "vae"};
  auto weights = std::make_unique<Checkpoint>(folder, parts, io::OtherTypes::convert, usual_name);
  weights->drop(is_unused);
  weights->check_against([&](Graph& graph) { Pipeline{*weights, config, 1}.write_entries(graph); });
  return weights;
}

// To a peak of -1 dB.
void set_level(std::span<float> samples) {
  float peak = 1e-6F;
  for (const float sample : samples) peak = std::max(peak, std::abs(sample));
  const float gain = std::pow(10.0F, -1.0F / 20) / peak;
  for (float& sample : samples) sample *= gain;
}

class AceStep final : public SoundModel {
 public:
  AceStep(const Source& source, const Options& options)
      : SoundModel(source, options), config_(source.is_preset() ? published() : read_config(source.path)) {
    if (source.is_preset()) {
      if (const auto layers = options.integer(kLayers)) config_.transformer_layers = alternating(*layers);
      weights_ = std::make_unique<nn::RandomWeights>(1, 1);
      return;
    }
    const std::filesystem::path file = source.path / "tokenizer/tokenizer.json";
    if (!tokenizer_.emplace(file).added_token("<|endoftext|>")) {
      throw Error("{} has no token <|endoftext|>. Use ACE-Step's own tokenizer", file.string());
    }
    weights_ = read_checkpoint(source.path, config_);
  }

  [[nodiscard]] SoundSpec spec() const override {
    return {.sample_rate = config_.sample_rate,
            .channels = config_.decoder.channels,
            .usual_seconds = 60,
            .timed_seconds = 120,
            .most_seconds = std::min(600.0, std::floor(kSilentLatents / config_.latents_per_second())),
            .usual_steps = 8,
            .takes_lyrics = true,
            .noise_width = config_.latent_width,
            .main_entry = Pipeline::kStep};
  }

  Blueprint blueprint_for(const SoundRequest& request) override { return pipeline_for(request).blueprint(); }

  std::vector<float> generate(SoundRequest& request, Runner& runner) override {
    const Pipeline pipeline = pipeline_for(request);
    Prompt prompt =
        request.is_made_up ? made_up_prompt(config_.text.vocabulary) : tokenize(request, tokenizer_.value());
    check_tokens(prompt.text, config_.text.vocabulary);
    check_tokens(prompt.lyrics, config_.text.vocabulary);
    std::vector<float> noise = request.noise.draw(pipeline.latents);
    request.noise.check_used();
    // One shift after another is a shift by their product.
    const double shift = request.fields.number(kShift).value_or(3) * config_.scheduler_shift;
    const std::vector<double> levels = nn::shifted_times(request.is_tour ? 1 : request.steps, 1, shift);

    runner.load(pipeline.blueprint());
    const std::vector<float> latents = pipeline.denoise(std::move(prompt), std::move(noise), levels, runner);
    std::vector<float> samples =
        sound::decode_in_pieces(runner, Pipeline::kDecode, latents, pipeline.pieces(), request.is_tour);
    set_level(samples);
    return samples;
  }

  [[nodiscard]] std::vector<std::string> describe_network() const override {
    return {fmt::format("network    {} layers, {} wide, over {} latents a second", config_.transformer_layers.size(),
                        config_.transformer.width, config_.latents_per_second()),
            fmt::format("text       at most {} tokens of style and {} of lyrics", kTextTokens, kLyricTokens)};
  }

 private:
  [[nodiscard]] Pipeline pipeline_for(const SoundRequest& request) const {
    return {*weights_, config_, std::lround(std::ceil(request.seconds * config_.latents_per_second()))};
  }

  Config config_;
  std::optional<io::Tokenizer> tokenizer_;  // Of a checkpoint.
  std::unique_ptr<nn::WeightSource> weights_;
};

bool recognises(const std::filesystem::path& path) { return pipeline_class(path) == "AceStepPipeline"; }

}  // namespace

extern const Family kFamily{"ACE-Step 1.5", sound::kTask, recognises,
                            open<AceStep>,  {"ace-step"}, {kBpm, kKey, kTimeSignature, kLanguage, kShift, kLayers}};

}  // namespace tachy::ace_step
