#include "tasks/image/generator.h"

#include <algorithm>

#include "backends/out_of_memory.h"
#include "engine/checks.h"
#include "engine/computed_steps.h"
#include "engine/noise.h"
#include "io/hub.h"
#include "models/flux/checkpoint.h"
#include "models/flux/model.h"
#include "runtime/model_kind.h"
#include "tasks/policy/processing/prompt.h"

namespace tachy {
namespace {

constexpr int64_t kLongestSide = 4096;
constexpr int64_t kMostSteps = 1000;
constexpr double kMostGuidance = 100;
constexpr int64_t kUsualTile = 1024;  // As diffusers has it for both families.

void check_size(const PictureSize& size) {
  const auto suits = [](int64_t side) { return side > 0 && side <= kLongestSide && side % flux::kTokenPixels == 0; };
  if (suits(size.width) && suits(size.height)) return;
  throw Error("the size is {}x{}; expected multiples of {} up to {}, such as 1024x768", size.width, size.height,
              flux::kTokenPixels, kLongestSide);
}

std::optional<int64_t> checked_tile(std::optional<int64_t> tile) {
  if (!tile || (*tile >= 0 && *tile <= kLongestSide && *tile % 32 == 0)) return tile;
  throw Error("the tile is {}; expected a multiple of 32 up to {}, or 0 for none", *tile, kLongestSide);
}

flux::Config with_tokens(flux::Config config, std::optional<int64_t> tokens) {
  constexpr int64_t kFewest = 16;
  if (tokens && (*tokens < kFewest || *tokens > config.text.rows)) {
    throw Error("the tokens are {}; expected {} to {}", *tokens, kFewest, config.text.rows);
  }
  config.text.rows = tokens.value_or(config.text.rows);
  return config;
}

std::vector<flux::Lora> loras_named(const std::vector<std::string>& texts) {
  std::vector<flux::Lora> loras(texts.size());
  std::ranges::transform(texts, loras.begin(), flux::lora_named);
  return loras;
}

}  // namespace

int64_t PictureSize::tokens() const { return width / flux::kTokenPixels * (height / flux::kTokenPixels); }

PictureSize picture_size_named(std::string_view text) {
  const std::optional<std::pair<int64_t, int64_t>> sides = io::size_named(text);
  if (!sides) throw Error("the size is '{:.40}'; expected WxH, such as 1024x768", text);
  const PictureSize size{sides->first, sides->second};
  check_size(size);
  return size;
}

struct Painter::Parts {
  Parts(const std::filesystem::path& folder, const PainterOptions& options, EngineOptions engine)
      : tile(checked_tile(options.tile)),
        engine(std::move(engine)),
        config(with_tokens(flux::read_config(folder), options.tokens)),
        tokenizer(folder, config.text),
        weights(folder, config, loras_named(options.loras)) {}

  // Without the noise.
  [[nodiscard]] Drawing prepare(const PictureRequest& request) const {
    check_size(request.size);
    check_prompt(request.prompt);
    const int64_t steps = request.steps.value_or(config.usual_steps);
    if (steps < 1 || steps > kMostSteps) throw Error("the steps are {}; expected 1 to {}", steps, kMostSteps);
    const double guidance = request.guidance.value_or(config.usual_guidance);
    if (!(guidance >= 0 && guidance <= kMostGuidance)) {
      throw Error("the guidance is {}; expected a number from 0 to {}", guidance, kMostGuidance);
    }
    Drawing drawing{.prompts = {tokenizer.encode(request.prompt)},
                    .levels = flux::noise_levels(config.schedule, steps, request.size.tokens()),
                    .guidance = guidance};
    if (config.contrasts && guidance > 1) drawing.prompts.push_back(tokenizer.encode(""));
    if (request.computed_steps) {
      // To use a velocity again is to follow it further.
      const std::vector<float> all = std::exchange(drawing.levels, {});
      for (const int64_t step : computed_steps_named(*request.computed_steps, steps))
        drawing.levels.push_back(all[step]);
    }
    check_latents(request);
    return drawing;
  }

  void check_latents(const PictureRequest& request) const {
    const int64_t width = config.transformer.token_width;
    if (!request.latents.empty() && std::ssize(request.latents) != request.size.tokens() * width) {
      throw Error("the latents have {} values; expected [{}, {}] for {}x{}", request.latents.size(),
                  request.size.tokens(), width, request.size.width, request.size.height);
    }
    if (!all_finite(request.latents)) {
      throw Error("the latents hold NaN or an infinity; expected finite numbers");
    }
  }

  const PictureModel& load(const PictureSize& size, const Progress& progress) {
    if (model && model->task().size == size) return *model;
    try {
      return model.emplace(weights, config, PictureTask{size, tile.value_or(0)}, engine, progress);
    } catch (const OutOfMemory&) {
      if (tile || std::max(size.width, size.height) <= kUsualTile) throw;
      return model.emplace(weights, config, PictureTask{size, kUsualTile}, engine, progress);
    }
  }

  std::optional<int64_t> tile;
  EngineOptions engine;
  flux::Config config;
  PromptTokenizer tokenizer;
  flux::Checkpoint weights;
  std::optional<PictureModel> model;
};

Painter::Painter(const std::string& model, const PainterOptions& options, const EngineOptions& engine) {
  if (engine.calibration) throw Error("a calibration is not for FLUX; leave it out");
  const std::filesystem::path folder = io::require_model(model);
  refuse_other_kinds(folder, ModelKind::pictures);
  parts_ = std::make_unique<Parts>(folder, options, engine);
}

Painter::~Painter() = default;

void Painter::check(const PictureRequest& request) const { std::ignore = parts_->prepare(request); }

Painting Painter::draw(const PictureRequest& request, const Progress& progress) {
  Drawing drawing = parts_->prepare(request);
  drawing.latents =
      request.latents.empty() ? seeded_noise(request.seed, request.size.tokens() * token_width()) : request.latents;
  const PictureModel& model = parts_->load(request.size, progress);
  Painting painting{model.draw(drawing, progress), drawing.prompts[0].warnings};
  const flux::Config& config = parts_->config;
  if (request.guidance && !config.contrasts && !config.transformer.embeds_guidance) {
    painting.warnings.emplace_back("this model takes no guidance, so that setting changes nothing");
  }
  if (!parts_->tile && model.task().tile > 0) {
    painting.warnings.push_back(fmt::format("memory is short, so the picture was decoded in tiles of {}", kUsualTile));
  }
  return painting;
}

int64_t Painter::token_width() const { return parts_->config.transformer.token_width; }

}  // namespace tachy
