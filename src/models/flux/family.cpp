// FLUX.1 and FLUX.2 klein as text-to-image models.
#include "core/error.h"
#include "core/percentile.h"
#include "engine/checkpoint.h"
#include "engine/checks.h"
#include "engine/sampling.h"
#include "io/tensors/quantization_config.h"
#include "models/flux/lora.h"
#include "models/flux/pipeline.h"
#include "models/flux/single_file.h"
#include "models/flux/transformer.h"
#include "nn/flow.h"

namespace tachy::flux {
namespace {

constexpr int64_t kUsualTile = 1024;  // As diffusers has it for both architectures.

constexpr auto kLora = Option::path("lora", "A LoRA to merge; once for each", "FILE[=STRENGTH]").repeated();
constexpr auto kTile =
    Option::integer("tile", "Decode in tiles of this side; 0 for none (default: if memory is short)", 0)
        .shown_as("PIXELS");
constexpr auto kPromptTokens =
    Option::integer("tokens", "Pad prompts to this length, and refuse longer ones (default: 512)");
constexpr auto kTimedSteps = Option::integer("steps", image::kSteps.help, 1, 1000).in(Option::Use::workload);

Config config_of(const Source& source) {
  if (source.is_preset()) return published(source.name == "flux1" ? Family::flux1 : Family::klein);
  if (is_directory(source.path)) return read_config(source.path);
  throw Error(
      "{} has no configuration or tokenizer. Name the diffusers folder of its base model, and pass this file as "
      "--weights",
      source.path.string());
}

// Throws unless the folder, with the parts in `single_file` in place of its own, holds exactly the model's tensors.
std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& folder,
                                            const std::optional<std::string>& single_file, const Config& config) {
  const io::ModelWeights given = single_file ? read_single_file(*single_file, config.transformer) : io::ModelWeights();
  std::vector<std::string> parts{"transformer", "vae", "text_encoder"};
  if (config.text.family == Family::flux1) parts.emplace_back("text_encoder_2");
  std::erase_if(parts, [&](const std::string& part) {
    return std::ranges::any_of(given.tensors, [&](const auto& entry) { return entry.first.starts_with(part + "."); });
  });
  auto weights = std::make_unique<Checkpoint>(folder, parts, io::OtherTypes::convert, usual_text_name, kTextTies);
  if (single_file) {
    if (exists(folder / io::kQuantizationFile)) {
      throw Error("{} is quantised; with --weights, name the folder that it was made of", folder.string());
    }
    weights->replace(given, *single_file);
  }
  weights->drop([&](const std::string& name) {
    const auto encoding = {"vae.encoder.", "vae.quant_conv.", "vae.bn.num_batches_tracked"};
    return std::ranges::any_of(encoding, [&](const char* start) { return name.starts_with(start); }) ||
           is_unused_text(config.text, name);
  });
  weights->check_against([&](Graph& graph) {
    const Prompt prompt = encode_prompt(graph, *weights, config.text);
    const Value time = graph.input("time", DType::f32, {1, 1, nn::kTimestepWidth});
    const Step step{.tokens = graph.input("latents", DType::f32, {1, 1, config.transformer.token_width}),
                    .across = 1,
                    .text = prompt.rows,
                    .modulations = modulate({time, time, prompt.pooled}, *weights, config.transformer),
                    .index = graph.input("index", DType::i32, {1, 1})};
    decode(unpack(velocity(step, *weights, config.transformer), *weights, config), *weights, config.decoder);
  });
  return weights;
}

// From token ids on the host to 8-bit pixels on the host. Each image encodes its prompt again.
class Drawings final : public Workload {
 public:
  Drawings(const Pipeline& pipeline, int64_t steps) : pipeline_(pipeline), steps_(steps) {
    blueprint = pipeline.blueprint();
    requests = 5;
  }

  void tour(Runner& runner) override { pipeline_.draw(drawing(1), runner); }
  [[nodiscard]] size_t main_entry(const Runner& /*runner*/) const override { return Pipeline::kStep; }
  void restart(Runner& /*runner*/) override { text_ms_ = step_ms_ = decode_ms_ = {}; }

  Job next() override {
    return [this](Runner& runner, const Variation& /*variation*/) {
      const auto start = Clock::now();
      std::vector<double> marks;  // When the first step starts, and when the last has ended.
      const Progress others = std::exchange(runner.reporter.progress, [&](auto task, int64_t done, int64_t total) {
        if (task == kDrawing && done % total == 0) marks.push_back(ms_since(start));
      });
      pipeline_.draw(drawing(steps_), runner);
      runner.reporter.progress = others;
      text_ms_.push_back(marks[0]);
      step_ms_.push_back((marks[1] - marks[0]) / static_cast<double>(steps_));
      decode_ms_.push_back(ms_since(start) - marks[1]);
      return Output{};
    };
  }

  Figures figures(const std::vector<double>& sorted_ms, Runner& /*runner*/) override {
    const TransformerConfig& blocks = pipeline_.config.transformer;
    return {{"blocks", fmt::format("{}+{}", blocks.double_blocks, blocks.single_blocks)},
            {"size", fmt::format("{}x{}", pipeline_.size.width, pipeline_.size.height)},
            {"tokens", pipeline_.config.text.rows},
            {"steps", steps_},
            {"text_ms", percentile(text_ms_, 50)},
            {"step_ms", percentile(step_ms_, 50)},
            {"decode_ms", percentile(decode_ms_, 50)},
            {"total_s", percentile(sorted_ms, 50) / 1e3}};
  }

 private:
  Drawing drawing(int64_t steps) {
    const Config& config = pipeline_.config;
    const int64_t tokens = pipeline_.size.tokens();
    return {.prompts = std::vector(config.contrasts ? 2 : 1, made_up_prompt(config.text)),
            .levels = noise_levels(config.schedule, steps, tokens),
            .guidance = config.usual_guidance,
            .latents = seeded_noise(seed_++, tokens * config.transformer.token_width)};
  }

  Pipeline pipeline_;
  int64_t steps_;
  uint64_t seed_ = 0;
  std::vector<double> text_ms_, step_ms_, decode_ms_;
};

class Flux final : public ImageModel {
 public:
  Flux(const Source& source, const Options& options)
      : ImageModel(options), tile_(options.integer(kTile)), config_(config_of(source)) {
    if (tile_ && (*tile_ > ImageSize::kLongest || *tile_ % 32 != 0)) {
      throw Error("the tile is {}; expected a multiple of 32 up to {}, or 0 for none", *tile_, ImageSize::kLongest);
    }
    constexpr int64_t kFewest = 16;
    const int64_t tokens = options.integer(kPromptTokens).value_or(config_.text.rows);
    if (tokens < kFewest || tokens > config_.text.rows) {
      throw Error("the tokens are {}; expected {} to {}", tokens, kFewest, config_.text.rows);
    }
    config_.text.rows = tokens;
    if (source.is_preset()) {
      if (options.has(kLora) || options.has(kWeights)) {
        throw Error("--lora and --weights are for a checkpoint, and {} has random weights", source.name);
      }
      if (const auto layers = options.integer(kLayers))
        config_.transformer.double_blocks = config_.transformer.single_blocks = *layers;
      weights_ = std::make_unique<nn::RandomWeights>(1, 1);
      return;
    }
    tokenizer_.emplace(source.path, config_.text);
    std::unique_ptr<Checkpoint> checkpoint = read_checkpoint(source.path, options.text(kWeights), config_);
    for (const std::string& text : options.texts(kLora)) {
      const Lora lora = lora_named(text);
      const Changes changes = read_lora(lora, checkpoint->tensors(), config_.transformer);
      checkpoint->replace({changes.tensors}, lora.file.string());
      checkpoint->add_lora(changes.factors);
    }
    weights_ = std::move(checkpoint);
  }

  void check(const ImageRequest& request) const override { std::ignore = prepare(request); }

  GeneratedImage draw(const ImageRequest& request, Runner& runner) override {
    Drawing drawing = prepare(request);
    drawing.latents =
        request.latents.empty() ? seeded_noise(request.seed, request.size.tokens() * token_width()) : request.latents;
    const Pipeline loaded = load(request.size, runner);
    GeneratedImage drawn{loaded.draw(drawing, runner), drawing.prompts[0].warnings};
    if (request.guidance && !config_.contrasts && !config_.transformer.embeds_guidance) {
      drawn.warnings.emplace_back("this model takes no guidance, so that setting changes nothing");
    }
    if (!tile_ && loaded.tile > 0) {
      drawn.warnings.push_back(fmt::format("memory is short, so the image was decoded in tiles of {}", kUsualTile));
    }
    return drawn;
  }

  [[nodiscard]] int64_t token_width() const override { return config_.transformer.token_width; }
  Blueprint blueprint() override { return pipeline(usual_size).blueprint(); }

  std::vector<std::string> describe(const Reporter& /*reporter*/) override {
    const TransformerConfig& blocks = config_.transformer;
    return {fmt::format("blocks     {} double and {} single, {} wide", blocks.double_blocks, blocks.single_blocks,
                        blocks.width()),
            fmt::format("images     {}x{}, in {} steps, from a prompt of {} tokens", usual_size.width,
                        usual_size.height, config_.usual_steps, config_.text.rows)};
  }

  std::unique_ptr<Workload> workload(Workload::Purpose /*purpose*/) override {
    return std::make_unique<Drawings>(pipeline(usual_size),
                                      options_.integer(kTimedSteps).value_or(config_.usual_steps));
  }

 private:
  [[nodiscard]] Pipeline pipeline(const ImageSize& size) const { return {*weights_, config_, size, tile_.value_or(0)}; }

  Pipeline load(const ImageSize& size, Runner& runner) const {
    const Pipeline tiled{*weights_, config_, size, kUsualTile};
    if (runner.has_loaded(tiled.blueprint())) return tiled;
    try {
      runner.load(pipeline(size).blueprint());
      return pipeline(size);
    } catch (const OutOfMemory&) {
      if (tile_ || std::max(size.width, size.height) <= kUsualTile) throw;
      runner.load(tiled.blueprint());
      return tiled;
    }
  }

  // Without the noise.
  [[nodiscard]] Drawing prepare(const ImageRequest& request) const {
    constexpr int64_t kMostSteps = 1000;
    constexpr double kMostGuidance = 100;
    request.size.check();
    check_prompt(request.prompt);
    const int64_t steps = request.steps.value_or(config_.usual_steps);
    if (steps < 1 || steps > kMostSteps) throw Error("the steps are {}; expected 1 to {}", steps, kMostSteps);
    const double guidance = request.guidance.value_or(config_.usual_guidance);
    if (!(guidance >= 0 && guidance <= kMostGuidance)) {
      throw Error("the guidance is {}; expected a number from 0 to {}", guidance, kMostGuidance);
    }
    if (!all_finite(request.latents)) throw Error("the latents hold NaN or an infinity; expected finite numbers");
    Drawing drawing{.prompts = {tokenizer_.value().encode(request.prompt)},
                    .levels = noise_levels(config_.schedule, steps, request.size.tokens()),
                    .guidance = guidance};
    if (config_.contrasts && guidance > 1) drawing.prompts.push_back(tokenizer_->encode(""));
    if (request.computed_steps) {
      // To use a velocity again is to follow it further.
      const std::vector<float> all = std::exchange(drawing.levels, {});
      for (const int64_t step : computed_steps_named(*request.computed_steps, steps))
        drawing.levels.push_back(all[step]);
    }
    return drawing;
  }

  std::optional<int64_t> tile_;
  Config config_;
  std::optional<PromptTokenizer> tokenizer_;  // Of a checkpoint.
  std::unique_ptr<nn::WeightSource> weights_;
};

bool recognises(const std::filesystem::path& path) {
  if (is_directory(path)) return pipeline_class(path).starts_with("Flux");
  return path.extension() == ".safetensors" && is_single_file(path);
}

}  // namespace

extern const tachy::Family kFamily{"FLUX.1 and FLUX.2 klein",
                                   image::kTask,
                                   recognises,
                                   open<Flux>,
                                   {"flux1", "flux2-klein"},
                                   {kWeights, kLora, kTile, kPromptTokens, kTimedSteps, kLayers}};

}  // namespace tachy::flux
