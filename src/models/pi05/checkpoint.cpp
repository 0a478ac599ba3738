#include "models/pi05/checkpoint.h"

#include <algorithm>

#include "core/error.h"

namespace tachy::pi05 {
namespace {

constexpr auto kVisionTower = "paligemma_with_expert.paligemma.model.vision_tower.";
constexpr auto kVisionLayers = "paligemma_with_expert.paligemma.model.vision_tower.vision_model.encoder.layers.";
constexpr auto kLanguageLayers = "paligemma_with_expert.paligemma.model.language_model.layers.";
constexpr auto kExpertLayers = "paligemma_with_expert.gemma_expert.model.layers.";
constexpr auto kTokenTable = "paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight";
constexpr auto kLanguageNorm = "paligemma_with_expert.paligemma.model.language_model.norm.weight";
constexpr auto kLanguageHead = "paligemma_with_expert.paligemma.lm_head.weight";
constexpr auto kExpertHead = "paligemma_with_expert.gemma_expert.lm_head.weight";

std::string usual_spelling(std::string name) {
  const auto respell = [&](const std::string& prefix, const std::string& usual) {
    if (name.starts_with(prefix)) name.replace(0, prefix.size(), usual);
  };
  respell("model.", "");                     // LeRobot's level above openpi's names.
  respell("action_time_mlp_", "time_mlp_");  // π0's name, which early π0.5 files kept.
  const std::string vision_model = std::string(kVisionTower) + "vision_model.";
  if (!name.starts_with(vision_model)) respell(kVisionTower, vision_model);  // transformers 5.6 dropped a level.
  return name;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& file, const Config& settings)
    : file_(file.string()), config_(settings) {
  for (const auto& [name, tensor] : io::read_safetensors(file)) {
    if (!tensors_.emplace(usual_spelling(name), tensor).second) {
      throw Error("{} holds tensor {} under two spellings; remove one", file_, usual_spelling(name));
    }
  }
  // The token table is tied to the language head, and most files store only the head.
  if (tensors_.contains(kLanguageHead)) tensors_.emplace(kTokenTable, tensors_.at(kLanguageHead));
  for (const char* only_for_text : {kLanguageNorm, kLanguageHead, kExpertHead}) tensors_.erase(only_for_text);

  config_.vocabulary = matrix_shape(kTokenTable)[0];
  config_.vision = measure(kVisionLayers, "0.mlp.fc1.weight");
  config_.language = measure(kLanguageLayers, "0.mlp.up_proj.weight");
  config_.expert = measure(kExpertLayers, "0.mlp.up_proj.weight");
  // Their layers come in pairs, so the shorter stack has lost some.
  config_.language.depth = config_.expert.depth = std::max(config_.language.depth, config_.expert.depth);
  check_against_model();
}

Value Checkpoint::load(Graph& graph, const std::string& name, const Shape& shape) {
  const HostTensor& tensor = find(name);
  if (tensor.shape != shape) {
    throw Error(
        "{}: tensor {} has shape {}; expected {}, from config.json and the first layers' MLPs. "
        "Use the weights and config.json of one training run",
        file_, name, to_string(tensor.shape), to_string(shape));
  }
  asked_.insert(name);
  return graph.tensor(name, tensor);
}

const HostTensor& Checkpoint::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw Error("{}: tensor {} is missing; expected a whole π0.5 model. Save or download it again", file_, name);
  }
  return found->second;
}

const Shape& Checkpoint::matrix_shape(const std::string& name) const {
  const Shape& shape = find(name).shape;
  if (shape.size() != 2 || element_count(shape) == 0) {
    throw Error("{}: tensor {} has shape {}; expected a matrix. Save or download it again", file_, name,
                to_string(shape));
  }
  return shape;
}

Stack Checkpoint::measure(const std::string& layers, const std::string& first_mlp_matrix) const {
  const auto has_layer = [&](int64_t index) {
    const std::string prefix = fmt::format("{}{}.", layers, index);
    const auto next = tensors_.lower_bound(prefix);
    return next != tensors_.end() && next->first.starts_with(prefix);
  };
  const Shape& mlp = matrix_shape(layers + first_mlp_matrix);
  Stack stack{.width = mlp[1], .hidden = mlp[0]};
  while (has_layer(stack.depth)) ++stack.depth;
  return stack;
}

// The forward pass is the only list of names and shapes, so write its smallest graph and see what it asks for.
void Checkpoint::check_against_model() {
  Graph graph;
  Config one_step = config_;
  one_step.steps = 1;
  add_act(graph, "check", *this, one_step, {.pixel_bytes = 3});
  for (const auto& [name, tensor] : tensors_) {
    if (asked_.contains(name)) continue;
    throw Error(
        "{}: tensor {} is not part of π0.5 ({} such in all), and ignoring it could change the actions. "
        "Merge LoRA adapters into the weights, or remove it",
        file_, name, tensors_.size() - asked_.size());
  }
}

}  // namespace tachy::pi05
