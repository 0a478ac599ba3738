// MiniMax H3 as a text-to-video model.
#include <charconv>

#include "core/percentile.h"
#include "engine/checks.h"
#include "engine/denoising_times.h"
#include "engine/qwen3_vl_files.h"
#include "engine/sampling.h"
#include "models/h3/key_frames.h"
#include "models/h3/pipeline.h"
#include "nn/audio/weight_norm.h"

namespace tachy::h3 {
namespace {

constexpr int64_t kUsualTokens = 256;
constexpr auto kTimedTokens =
    Option::integer("tokens", "The prompt's tokens (default: 256)", 1, 8192).in(Option::Use::workload);
constexpr auto kTimedKeyFrames =
    Option::integer("key_frames", "How many key frames (default: 0)", 0, 2).in(Option::Use::workload);

// What only predicts text, and the sound's encoder.
bool is_unused(const std::string& name) {
  constexpr std::string_view kLayer = "text_encoder.model.language_model.layers.";
  int64_t layer = 0;
  if (name.starts_with(kLayer)) std::from_chars(name.data() + kLayer.size(), name.data() + name.size(), layer);
  const auto starts = {"text_encoder.lm_head.", "text_encoder.model.language_model.norm.",
                       "audio_vae.encoder.",    "audio_vae.pre_block.",
                       "audio_vae.mean_proj.",  "audio_vae.logs_proj."};
  return layer >= kTextLayers ||
         std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

// Throws unless the folder holds exactly the model's tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder, const Config& config) {
  const std::vector<std::string> parts{"transformer", "text_encoder", "vae", "audio_vae"};
  auto weights = std::make_unique<Checkpoint>(folder, parts, io::OtherTypes::convert, nn::usual_weight_norm_name);
  weights->drop(is_unused);
  weights->replace({take_qkv_apart(*weights)}, "its fused layers taken apart");
  const Sizes least{kRowPixels, kRowPixels, kClipFrames + kTailFrames, 2, 1, 1};
  weights->check_against([&](Graph& graph) { Pipeline{*weights, config, least}.write_graph(graph); });
  return weights;
}

// The key frames' is drawn last, so that a seed gives the video the same noise with them and without.
void draw_noise(uint64_t seed, const Pipeline& pipeline, Inputs& inputs) {
  const int64_t audio = pipeline.sizes.audio_rows() * pipeline.config.audio.channels();
  const int64_t width = pipeline.config.video_row_width();
  std::vector<float> all = seeded_noise(seed, audio + pipeline.sizes.video_rows() * width);
  inputs.audio_noise.assign(all.begin(), all.begin() + audio);
  inputs.video_noise.assign(all.begin() + audio, all.end());
  std::ranges::rotate(inputs.video_noise, inputs.video_noise.end() - pipeline.sizes.key_rows() * width);
}

// From token ids on the host to frames and sound on the host.
class Videos final : public Workload {
 public:
  Videos(const Pipeline& pipeline, Inputs inputs) : pipeline_(pipeline), inputs_(std::move(inputs)) {
    blueprint = pipeline.blueprint();
    requests = 1;
  }

  void tour(Runner& runner) override { pipeline_.tour(next_inputs(), runner); }
  [[nodiscard]] size_t main_entry(const Runner& /*runner*/) const override {
    return pipeline_.index_of(Pipeline::kPass);
  }
  void restart(Runner& /*runner*/) override { times_ = {}; }

  Job next() override {
    return [this](Runner& runner, const Variation& /*variation*/) {
      const Inputs& inputs = next_inputs();
      times_.measure(runner, video_generation::kDenoising, [&] { pipeline_.generate(inputs, runner); });
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& /*runner*/) override {
    const Sizes& sizes = pipeline_.sizes;
    return {{"layers", pipeline_.config.transformer.layers},
            {"size", fmt::format("{}x{}", sizes.width, sizes.height)},
            {"frames", sizes.frames},
            {"rows", sizes.video_rows() + sizes.audio_rows() + std::ssize(inputs_.prompt.tokens)},
            {"steps", sizes.steps},
            {"text_ms", percentile(times_.text_ms, 50)},
            {"step_ms", percentile(times_.step_ms, 50)},
            {"decode_ms", percentile(times_.decode_ms, 50)},
            {"total_s", percentile(sorted_ms, 50) / 1e3}};
  }

 private:
  const Inputs& next_inputs() {
    draw_noise(seed_++, pipeline_, inputs_);
    return inputs_;
  }

  Pipeline pipeline_;
  Inputs inputs_;
  uint64_t seed_ = 0;
  DenoisingTimes times_;
};

class H3 final : public VideoGenerator {
 public:
  H3(const Source& source, const Options& options)
      : VideoGenerator(options), config_(source.is_preset() ? Config() : read_config(source.path)) {
    if (source.is_preset()) {
      if (const auto layers = options.integer(kLayers)) {
        config_.transformer.layers = config_.decoder.layers = config_.text.text.depth = *layers;
      }
      weights_ = std::make_unique<nn::RandomWeights>(1, 1);
      return;
    }
    tokenizer_.emplace(source.path / "tokenizer");
    weights_ = read_checkpoint(source.path, config_);
  }

  GeneratedVideo generate(const VideoPrompt& prompt, Runner& runner) override {
    Inputs inputs;
    for (const Anchor anchor : {Anchor::first, Anchor::last}) {
      const std::optional<io::Image>& image = anchor == Anchor::first ? prompt.first_frame : prompt.last_frame;
      if (!image) continue;
      inputs.key_frames.push_back(*image);
      inputs.anchors.push_back(anchor);
    }
    Pipeline pipeline = pipeline_for(prompt.settings, inputs.key_frames);
    inputs.prompt = tokenize(prompt.text, pipeline.sizes);
    const Sizes& sizes = pipeline.sizes;
    fit_key_frames(inputs.key_frames, sizes);
    if (prompt.latents == nullptr) {
      draw_noise(prompt.seed, pipeline, inputs);
    } else {
      inputs.video_noise = matrix_of(*prompt.latents, sizes.video_rows(), config_.video_row_width(),
                                     "a row for each 32x32 pixels of each key frame and latent frame");
      inputs.audio_noise = matrix_of(*prompt.audio_latents, sizes.audio_rows(), config_.audio.channels(),
                                     "40 rows a second of the left channel, and then of the right");
      if (!all_finite(inputs.video_noise) || !all_finite(inputs.audio_noise)) {
        throw Error("the latents hold NaN or an infinity; expected finite numbers");
      }
    }
    if (prompt.settings.frames.value_or(sizes.frames) != sizes.frames) {
      runner.reporter.log("warning", fmt::format("H3 makes 17n + 5 frames, so the video has {}", sizes.frames));
    }
    runner.load(pipeline.blueprint());
    return pipeline.generate(inputs, runner);
  }

  Blueprint blueprint() override {
    Pipeline pipeline = pipeline_for({}, {});
    pipeline.sizes.hold(kUsualTokens);
    return pipeline.blueprint();
  }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    const Sizes sizes = pipeline_for({}, {}).sizes;
    return {fmt::format("blocks     {}, {} wide", config_.transformer.layers, config_.transformer.width),
            fmt::format("videos     {}x{}, {} frames at {} fps with stereo at {} Hz, in {} steps", sizes.width,
                        sizes.height, sizes.frames, kFps, config_.vocoder.sample_rate(), sizes.steps),
            "stages     the encoders, the transformer and the decoders load in turn if they do not fit together"};
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    const int64_t count = options_.integer(kTimedKeyFrames).value_or(0);
    const io::Image grey{9, 16, std::vector<uint8_t>(9 * 16 * 3, 128)};
    Inputs inputs{.key_frames = std::vector(count, grey), .anchors = {Anchor::first, Anchor::last}};
    inputs.anchors.resize(count);
    Pipeline pipeline = pipeline_for(video_generation::settings_of(options_), inputs.key_frames);
    inputs.prompt = made_up_prompt(options_.integer(kTimedTokens).value_or(kUsualTokens), count,
                                   pipeline.sizes.frame_rows(), config_.text.vocabulary);
    pipeline.sizes.hold(std::ssize(inputs.prompt.tokens));
    fit_key_frames(inputs.key_frames, pipeline.sizes);
    return std::make_unique<Videos>(pipeline, std::move(inputs));
  }

  // `data` is a text file, with a prompt on each line. One graph holds the longest.
  Samples samples(const std::filesystem::path& data, const Reporter& /*reporter*/) override {
    constexpr size_t kUsualPrompts = 2;
    const auto pipeline = std::make_shared<Pipeline>(pipeline_for(video_generation::settings_of(options_), {}));
    Samples samples{.has_noise = true};
    for (const auto& [name, text] : choose_lines(data, sample_count(kUsualPrompts))) {
      const auto run = [pipeline, prompt = tokenize(text, pipeline->sizes), seed = samples.cases.size()](
                           Runner& runner, const Variation& variation) {
        Inputs inputs{prompt};
        draw_noise(variation.seed.value_or(seed), *pipeline, inputs);
        runner.load(pipeline->blueprint());
        return video_generation::output_of(pipeline->generate(inputs, runner));
      };
      samples.cases.push_back({name, run, text});
    }
    samples.blueprint = pipeline->blueprint();
    return samples;
  }

 private:
  // It has no room for a prompt yet.
  [[nodiscard]] Pipeline pipeline_for(const VideoSettings& settings, const std::vector<io::Image>& key_frames) const {
    return {*weights_, config_, Sizes::of(settings, key_frames, config_), options_.flag(kLowMemory)};
  }

  // Makes room for it too.
  Prompt tokenize(std::string_view text, Sizes& sizes) const {
    Prompt prompt = tokenizer_.value().encode(text, sizes.key_frames, sizes.frame_rows());
    check_tokens(prompt.tokens, config_.text.vocabulary);
    sizes.hold(std::ssize(prompt.tokens));
    return prompt;
  }

  Config config_;
  std::optional<PromptTokenizer> tokenizer_;  // Of a checkpoint.
  std::unique_ptr<nn::WeightSource> weights_;
};

bool recognises(const std::filesystem::path& path) {
  return is_directory(path) && setting_in(index_file(path), "_class_name").starts_with("MiniMaxH3");
}

}  // namespace

extern const Family kFamily{"MiniMax H3", video_generation::kTask,
                            recognises,   open<H3>,
                            {"h3"},       {kLowMemory, kTimedTokens, kTimedKeyFrames, kLayers}};

}  // namespace tachy::h3
