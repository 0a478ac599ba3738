#include "models/pi05/checkpoint.h"

#include <xxhash.h>

#include <algorithm>

#include "core/error.h"
#include "graph/stored.h"
#include "nn/layers.h"

namespace tachy::pi05 {
namespace {

using Variant = Config::Variant;

constexpr auto kPaligemma = "paligemma_with_expert.paligemma.";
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

  const std::string root = kPaligemma;
  // transformers 4.52 moved these.
  respell(root + "language_model.lm_head.", root + "lm_head.");
  respell(root + "language_model.model.", root + "model.language_model.");
  respell(root + "vision_tower.", root + "model.vision_tower.");
  respell(root + "multi_modal_projector.", root + "model.multi_modal_projector.");
  // transformers 5.6 dropped a level.
  const std::string tower = root + "model.vision_tower.";
  if (!name.starts_with(tower + "vision_model.")) respell(tower, tower + "vision_model.");
  return name;
}

template <class Entry>
std::map<std::string, Entry> respelt(const std::map<std::string, Entry>& stored, const std::filesystem::path& file) {
  std::map<std::string, Entry> usual;
  for (const auto& [name, entry] : stored) {
    if (!usual.emplace(usual_spelling(name), entry).second) {
      throw Error("{} holds tensor {} under two spellings; remove one", file.string(), usual_spelling(name));
    }
  }
  return usual;
}

// LeRobot 0.3 kept these among the weights.
bool is_statistics(const std::string& name) {
  return name.starts_with("normalize_inputs.") || name.starts_with("normalize_targets.") ||
         name.starts_with("unnormalize_outputs.");
}

// Those, and what only predicts text.
bool is_unused(const std::string& name) {
  return is_statistics(name) || name == kLanguageNorm || name == kLanguageHead || name == kExpertHead;
}

}  // namespace

std::string_view name_of(Variant variant) { return variant == Variant::pi0 ? "π0" : "π0.5"; }

Config settings_from_weights(const std::filesystem::path& file) {
  const io::Tensors tensors = respelt(io::read_model_weights(file).tensors, file);
  const auto inputs_of = [&](const std::string& name) {
    const auto found = tensors.find(name);
    if (found != tensors.end() && found->second.shape.size() == 2 && found->second.bytes() > 0) {
      return found->second.shape[1];
    }
    throw Error("{}: the matrix {} is missing; expected a π0.5 or a π0, not a π0-FAST or another model", file.string(),
                name);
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

Checkpoint::Checkpoint(const std::filesystem::path& file, const Config& settings)
    : file_(file.string()), config_(settings) {
  const io::Adapter adapter =
      file.filename() == io::kAdapterWeights ? io::read_adapter(file.parent_path()) : io::Adapter{.base = file};
  if (adapter.base != file) file_ += " on " + adapter.base.string();
  const io::ModelWeights weights = io::read_model_weights(adapter.base);
  tensors_ = respelt(weights.tensors, adapter.base);
  matrices_ = respelt(weights.matrices, adapter.base);
  stored_precision_ = weights.run_as;
  // The token table is tied to the language head, and most files store only the head.
  if (tensors_.contains(kLanguageHead) && !tensors_.contains(kTokenTable)) {
    tensors_[kTokenTable] = tensors_[kLanguageHead];
    if (matrices_.contains(kLanguageHead)) matrices_[kTokenTable] = matrices_[kLanguageHead];
  }
  for (const auto& [name, tensor] : respelt(adapter.replacements, file)) {
    tensors_[name] = tensor;
    matrices_.erase(name);
  }
  factors_ = respelt(adapter.factors, file);
  std::ranges::copy_if(tensors_, std::inserter(statistics_, statistics_.end()),
                       [](const auto& entry) { return is_statistics(entry.first); });
  std::erase_if(matrices_, [](const auto& entry) { return is_unused(entry.first); });
  std::erase_if(tensors_, [](const auto& entry) { return is_unused(entry.first); });
  std::erase_if(factors_, [](const auto& entry) { return is_unused(entry.first); });

  config_.vocabulary = matrix_shape(kTokenTable)[0];
  config_.vision = measure(kVisionLayers, "0.mlp.fc1.weight");
  config_.language = measure(kLanguageLayers, "0.mlp.up_proj.weight");
  config_.expert = measure(kExpertLayers, "0.mlp.up_proj.weight");
  config_.head_dim = round_up(matrix_shape(std::string(kExpertLayers) + "0.self_attn.v_proj.weight")[0], 2);
  // Their layers come in pairs, so the shorter stack has lost some.
  config_.language.depth = config_.expert.depth = std::max(config_.language.depth, config_.expert.depth);
  check_against_model();
}

Value Checkpoint::load(Graph& graph, const std::string& name, const Shape& shape) {
  const HostTensor& tensor = find(name);
  if (tensor.shape != shape) {
    throw Error(
        "{}: tensor {} has shape {}; expected {}, from config.json and the first layers. "
        "Use the weights and config.json of one training run",
        file_, name, to_string(tensor.shape), to_string(shape));
  }
  asked_.insert(name);
  const auto matrix = matrices_.find(name);
  const Value stored = matrix == matrices_.end() ? graph.tensor(name, tensor) : add_stored(graph, name, matrix->second);
  const auto found = factors_.find(name);
  if (found == factors_.end()) return stored;

  const io::LoraFactors& factors = found->second;
  if (const Shape product{factors.up.shape[0], factors.down.shape[1]}; product != shape) {
    throw Error(
        "{}: the LoRA factors of {} make a matrix {}; expected {}. Name the base that the adapter was trained on",
        file_, name, to_string(product), to_string(shape));
  }
  const Value down = graph.tensor(name + " lora_A", factors.down);
  return nn::add_lora(stored, down, graph.tensor(name + " lora_B", factors.up), factors.scale);
}

// Calibration files hold it, so it must stay as docs/guides/accuracy.md defines it.
std::string Checkpoint::fingerprint() {
  if (!fingerprint_.empty()) return fingerprint_;
  std::string list = fmt::format("{} {} {}\n", config_.image_size, config_.chunk, config_.steps);
  const auto add = [&](const std::string& name, const HostTensor& tensor) {
    list +=
        fmt::format("{} {} {:016x}\n", name, to_string(tensor.dtype), XXH3_64bits(tensor.data.get(), tensor.bytes()));
  };
  for (const auto& [name, tensor] : tensors_) add(name, tensor);
  for (const auto& [name, factors] : factors_) {
    add(name + " lora_A", factors.down);
    add(fmt::format("{} lora_B {}", name, factors.scale), factors.up);
  }
  for (const auto& [name, matrix] : matrices_) {
    add(fmt::format("{} scales {}", name, matrix.block), matrix.scales);
    if (matrix.tensor_scale) add(name + " tensor scale", *matrix.tensor_scale);
    if (matrix.input_factors) add(name + " input factors", *matrix.input_factors);
  }
  return fingerprint_ = fmt::format("{:016x}", XXH3_64bits(list.data(), list.size()));
}

io::Tensors Checkpoint::tensors() const {
  io::Tensors all = statistics_;
  all.insert(tensors_.begin(), tensors_.end());
  return all;
}

const HostTensor& Checkpoint::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    throw Error("{}: tensor {} is missing; expected a whole {} model. Save or download it again", file_, name,
                name_of(config_.variant));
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
        "{}: tensor {} is not part of {} ({} such in all), and ignoring it could change the actions. "
        "Merge LoRA adapters into the weights, or remove it",
        file_, name, name_of(config_.variant), tensors_.size() - asked_.size());
  }
  for (const auto& [name, factors] : factors_) {
    if (asked_.contains(name)) continue;
    throw Error(
        "{}: there are LoRA factors for {}, which is not part of {}. Name the base that the adapter was trained on",
        file_, name, name_of(config_.variant));
  }
}

}  // namespace tachy::pi05
