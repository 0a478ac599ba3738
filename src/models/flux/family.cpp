// FLUX.1 and FLUX.2 as text-to-image models.
#include "core/error.h"
#include "engine/checkpoint.h"
#include "engine/checks.h"
#include "engine/sampling.h"
#include "io/tensors/quantization_config.h"
#include "models/flux/lora.h"
#include "models/flux/pipeline.h"
#include "models/flux/reference.h"
#include "models/flux/single_file.h"
#include "models/flux/transformer.h"
#include "models/flux/workload.h"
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
constexpr auto kReferences = Option::integer("references", "Edit with this many reference images, of the image's size",
                                             0, image::kMostReferences)
                                 .in(Option::Use::workload);

Config config_of(const Source& source) {
  if (source.is_preset()) {
    return published(source.name == "flux1"       ? Family::flux1
                     : source.name == "flux2-dev" ? Family::flux2_dev
                                                  : Family::klein);
  }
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
  const auto is_encoder = [](const std::string& name) {
    return name.starts_with("vae.encoder.") || name.starts_with("vae.quant_conv.");
  };
  // The encoder is no part of the fingerprint, and a model without it still draws.
  if (config.transformer.is_flux2()) weights->set_aside(is_encoder);
  weights->drop([&](const std::string& name) {
    return is_encoder(name) || name.starts_with("vae.bn.num_batches_tracked") || is_unused_text(config.text, name);
  });
  weights->check_against([&](Graph& graph) {
    const Prompt prompt = encode_prompt(graph, *weights, config.text);
    const Value time = graph.input("time", DType::f32, {1, 1, nn::kTimestepWidth});
    const Step step{.tokens = graph.input("latents", DType::f32, {1, 1, config.transformer.token_width}),
                    .grids = {{1, 1}},
                    .text = prompt.rows,
                    .modulations = modulate({time, time, prompt.pooled}, *weights, config.transformer),
                    .index = graph.input("index", DType::i32, {1, 1})};
    decode(unpack(velocity(step, *weights, config.transformer), *weights, config), *weights, config.decoder);
  });
  return weights;
}

class Flux final : public ImageModel {
 public:
  Flux(const Source& source, const Options& options)
      : ImageModel(options), tile_(options.integer(kTile)), is_preset_(source.is_preset()), config_(config_of(source)) {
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
    if (!checkpoint->extras.tensors.empty()) {
      encoder_ = std::make_unique<Checkpoint>(checkpoint->origin(), io::ModelWeights{checkpoint->extras.tensors});
    }
    weights_ = std::move(checkpoint);
  }

  void check(const ImageRequest& request) const override { std::ignore = drawing_for(request); }

  [[nodiscard]] io::Image fit_reference(io::Image image, const std::string& name) const override {
    if (!config_.transformer.is_flux2()) throw Error("FLUX.1 takes no reference image; use FLUX.2 dev or klein");
    if (!is_preset_ && !encoder_) {
      throw Error(
          "this checkpoint has no tensors vae.encoder.*, which a reference image needs. If it is a quantised copy, "
          "make it again");
    }
    return flux::fit_reference(std::move(image), name);
  }

  GeneratedImage draw(const ImageRequest& request, Runner& runner) override {
    Drawing drawing = drawing_for(request);
    drawing.latents =
        request.latents.empty() ? seeded_noise(request.seed, request.size.tokens() * token_width()) : request.latents;
    drawing.references = request.references;
    GeneratedImage drawn = draw_within_memory(pipeline(request.size, request.references), drawing, runner);
    if (request.guidance && !config_.contrasts && !config_.transformer.embeds_guidance) {
      drawn.warnings.emplace_back("this model takes no guidance, so that setting changes nothing");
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
    const auto [width, height] = usual_size;
    std::vector<io::Image> references(options_.integer(kReferences).value_or(0));
    for (io::Image& each : references) {
      each = fit_reference({height, width, std::vector<uint8_t>(height * width * 3)}, "each reference image");
    }
    return make_workload(pipeline(usual_size, references), options_.integer(kTimedSteps).value_or(config_.usual_steps));
  }

 private:
  [[nodiscard]] Pipeline pipeline(const ImageSize& size, const std::vector<io::Image>& references = {}) const {
    Pipeline made{.weights = *weights_,
                  .config = config_,
                  .size = size,
                  .tile = tile_.value_or(0),
                  .encoder_weights = encoder_ ? encoder_.get() : weights_.get(),
                  .low_memory = options_.flag(kLowMemory)};
    for (const io::Image& image : references) made.references.push_back({image.width, image.height});
    if (encoder_ && !references.empty()) {
      encoder_->check_against([&](Graph& graph) {
        encode(graph.input("pixels", DType::f32, {kTokenPixels, kTokenPixels, 3}), *encoder_, config_);
      });
    }
    return made;
  }

  // If stages are loaded in turn, a lack of memory for the decoder shows only once the drawing has begun.
  GeneratedImage draw_within_memory(const Pipeline& asked, const Drawing& drawing, Runner& runner) const {
    const auto draw_with = [&](const Pipeline& chosen) {
      runner.load(chosen.blueprint());
      return GeneratedImage{chosen.draw(drawing, runner), drawing.prompts[0].warnings};
    };
    if (tile_ || std::max(asked.size.width, asked.size.height) <= kUsualTile) return draw_with(asked);
    Pipeline tiled = asked;
    tiled.tile = kUsualTile;
    try {
      if (!runner.has_loaded(tiled.blueprint())) return draw_with(asked);
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): tiles need less.
    }
    GeneratedImage drawn = draw_with(tiled);
    drawn.warnings.push_back(fmt::format("memory is short, so the image was decoded in tiles of {}", kUsualTile));
    return drawn;
  }

  // Without the noise and the reference images.
  [[nodiscard]] Drawing drawing_for(const ImageRequest& request) const {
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
  bool is_preset_;
  Config config_;
  std::optional<PromptTokenizer> tokenizer_;  // Of a checkpoint.
  std::unique_ptr<nn::WeightSource> weights_;
  std::unique_ptr<Checkpoint> encoder_;  // The autoencoder's, if a checkpoint of FLUX.2 has it.
};

bool recognises(const std::filesystem::path& path) {
  if (is_directory(path)) return pipeline_class(path).starts_with("Flux");
  return path.extension() == ".safetensors" && is_single_file(path);
}

}  // namespace

extern const tachy::Family kFamily{
    "FLUX.1 and FLUX.2",
    image::kTask,
    recognises,
    open<Flux>,
    {"flux1", "flux2-klein", "flux2-dev"},
    {kWeights, kLora, kTile, kPromptTokens, kLowMemory, kTimedSteps, kReferences, kLayers}};

}  // namespace tachy::flux
