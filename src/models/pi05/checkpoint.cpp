#include "models/pi05/folder.h"

#include <algorithm>

#include "core/error.h"
#include "tasks/policy/formats/paligemma.h"

namespace tachy::pi05 {
namespace {

using Variant = Config::Variant;

constexpr auto kExpertLayers = "paligemma_with_expert.gemma_expert.model.layers.";
constexpr auto kLanguageNorm = "paligemma_with_expert.paligemma.model.language_model.norm.weight";
constexpr auto kExpertHead = "paligemma_with_expert.gemma_expert.lm_head.weight";

// LeRobot 0.3 kept these among the weights.
bool is_statistics(const std::string& name) {
  return name.starts_with("normalize_inputs.") || name.starts_with("normalize_targets.") ||
         name.starts_with("unnormalize_outputs.");
}

}  // namespace

Config config_from_weights(const std::filesystem::path& file) {
  const io::Tensors tensors = Checkpoint(file, io::OtherTypes::refuse, paligemma_name).tensors();
  const auto inputs_of = [&](const std::string& name) {
    const auto found = tensors.find(name);
    if (found != tensors.end() && found->second.shape.size() == 2 && found->second.bytes() > 0) {
      return found->second.shape[1];
    }
    throw Error("{}: the matrix {} is missing; expected a whole π0.5 or π0", file.string(), name);
  };
  Config settings{.action_width = inputs_of("action_in_proj.weight")};
  if (tensors.contains("state_proj.weight")) {
    settings.variant = Variant::pi0;
    settings.state_width = inputs_of("state_proj.weight");
  }
  // Only openpi's PyTorch trainer leaves this mix, by casting the model to bf16 and then Gemma's norms back. JAX's
  // weights, converted or not, were trained with exact frequencies.
  const auto is = [&](const std::string& name, DType dtype) {
    return tensors.contains(name) && tensors.at(name).dtype == dtype;
  };
  settings.bf16_frequencies = is(std::string(kVisionLayers) + "0.layer_norm1.weight", DType::bf16) &&
                              is(std::string(kLanguageLayers) + "0.input_layernorm.weight", DType::f32);
  return settings;
}

std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& file, Config& config) {
  // The token table is tied to the language head, and most files store only the head.
  const Checkpoint::Ties ties{{kTokenTable, kLanguageHead}};
  auto weights = std::make_unique<Checkpoint>(file, io::OtherTypes::refuse, paligemma_name, ties);
  weights->set_aside(is_statistics);
  // These only predict text.
  weights->drop([](const auto& name) { return name == kLanguageNorm || name == kLanguageHead || name == kExpertHead; });
  weights->settings = fmt::format("{} {} {}\n", config.image_size, config.chunk, config.steps);
  if (const auto [frames, states, every] = config.memory; frames > 1)
    weights->settings += fmt::format("{} {}\n", frames, every);

  config.vocabulary = weights->matrix_shape(kTokenTable)[0];
  config.vision = measure_stack(*weights, kVisionLayers, "0.mlp.fc1.weight");
  config.language = measure_stack(*weights, kLanguageLayers, "0.mlp.up_proj.weight");
  config.expert = measure_stack(*weights, kExpertLayers, "0.mlp.up_proj.weight");
  config.head_dim = round_up(weights->matrix_shape(std::string(kExpertLayers) + "0.self_attn.v_proj.weight")[0], 2);
  // Their layers come in pairs, so the shorter stack has lost some.
  config.language.depth = config.expert.depth = std::max(config.language.depth, config.expert.depth);

  Config one_step = config;
  one_step.steps = 1;
  weights->check_against([&](Graph& graph) { add_act(graph, "act", *weights, one_step, {.pixel_bytes = 3}); });
  return weights;
}

}  // namespace tachy::pi05
