#include "cli/picture_workload.h"

#include "cli/terminal.h"
#include "engine/noise.h"
#include "io/hub.h"
#include "models/flux/checkpoint.h"
#include "runtime/model_kind.h"

namespace tachy::cli {
namespace {

std::optional<flux::Family> random_family(const std::string& name) {
  if (name == "flux1") return flux::Family::flux1;
  if (name == "flux2-klein") return flux::Family::klein;
  return std::nullopt;
}

}  // namespace

bool is_picture_workload(const std::string& name) {
  if (random_family(name)) return true;
  const std::optional<std::filesystem::path> folder = io::find_model(name);
  return folder && kind_of(*folder) == ModelKind::pictures;
}

PictureWorkload::PictureWorkload(const WorkloadArguments& arguments) {
  if (arguments.frame) task.size = picture_size_named(*arguments.frame);
  if (const std::optional<flux::Family> family = random_family(arguments.model)) {
    config = flux::published(*family);
    if (arguments.layers) config.transformer.double_blocks = config.transformer.single_blocks = *arguments.layers;
    weights = std::make_unique<nn::RandomWeights>(1, 1);
  } else {
    if (arguments.layers) throw Error("--layers is for random weights, and {} is a checkpoint", arguments.model);
    const std::filesystem::path folder = io::require_model(arguments.model);
    config = flux::read_config(folder);
    weights = std::make_unique<flux::Checkpoint>(folder, config, std::vector<flux::Lora>());
  }
  config.text.rows = arguments.tokens.value_or(config.text.rows);
  steps = arguments.steps.value_or(config.usual_steps);
}

PictureModel PictureWorkload::load(const EngineOptions& options) const {
  return {*weights, config, task, options, show_progress};
}

Drawing PictureWorkload::drawing() {
  const int64_t tokens = task.size.tokens();
  return {.prompts = std::vector(config.contrasts ? 2 : 1, made_up_prompt(config.text)),
          .levels = flux::noise_levels(config.schedule, steps, tokens),
          .guidance = config.usual_guidance,
          .latents = seeded_noise(seed_++, tokens * config.transformer.token_width)};
}

}  // namespace tachy::cli
