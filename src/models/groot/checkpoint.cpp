#include <fmt/core.h>

#include "engine/qwen3_vl_files.h"
#include "models/groot/folder.h"

namespace tachy::groot {
namespace {

constexpr auto kTokenTable = "backbone.model.model.language_model.embed_tokens.weight";
constexpr auto kLanguageNorm = "backbone.model.model.language_model.norm.weight";
constexpr auto kLanguageHead = "backbone.model.lm_head.weight";

std::string usual_spelling(const std::string& name) {
  constexpr std::string_view kLerobot = "_groot_model.";
  return name.starts_with(kLerobot) ? name.substr(kLerobot.size()) : name;
}

// From [1, inputs, outputs] to [outputs, inputs], with zeros up to that shape.
HostTensor transposed(const HostTensor& matrix, const Shape& shape) {
  const std::vector<float> from = io::to_floats(matrix);
  std::vector<float> to(element_count(shape));
  for (int64_t input = 0; input < matrix.shape[1]; ++input) {
    for (int64_t output = 0; output < matrix.shape[2]; ++output) {
      to[output * shape[1] + input] = from[input * matrix.shape[2] + output];
    }
  }
  return HostTensor::from(DType::f32, shape, std::move(to));
}

// "LAYER.W" and "LAYER.b" hold every embodiment's. The model takes one's, as the usual "LAYER.EMBODIMENT.weight".
void add_own_layer(const Checkpoint& weights, const std::string& layer, const Config& c, io::Tensors& into) {
  const HostTensor& matrices = unquantised(weights, layer + ".W");
  const HostTensor& biases = weights.tensor(layer + ".b");
  const Shape& all = matrices.shape;
  const bool takes_state = layer.ends_with("state_encoder.layer1");
  const bool takes_actions = layer.ends_with("W1");
  const bool gives_actions = layer.ends_with("action_decoder.layer2");
  if (all.size() != 3 || element_count(all) == 0 || all[0] <= c.embodiment || biases.shape != Shape{all[0], all[2]} ||
      (takes_state && all[1] != c.state_width) || (takes_actions && all[1] != c.action_width) ||
      (gives_actions && all[2] != c.action_width)) {
    throw Error("{}: {}.W has shape {} and its biases {}; expected embodiment {}, states of {} and actions of {}",
                weights.origin(), layer, to_string(all), to_string(biases.shape), c.embodiment, c.state_width,
                c.action_width);
  }
  const Shape shape{gives_actions ? padded(all[2]) : all[2], takes_state || takes_actions ? padded(all[1]) : all[1]};
  std::vector<float> bias = io::to_floats(part_of(biases, c.embodiment, all[0]));
  bias.resize(shape[0]);
  const std::string own = fmt::format("{}.{}", layer, c.embodiment);
  into[own + ".weight"] = transposed(part_of(matrices, c.embodiment, all[0]), shape);
  into[own + ".bias"] = HostTensor::from(DType::f32, {shape[0]}, std::move(bias));
}

// Leaves only plain linear layers, which is also how `tachy quantize` then saves them.
void take_apart(Checkpoint& weights, const Config& config) {
  io::ModelWeights parts{take_qkv_apart(weights)};
  for (const auto& [name, tensor] : weights.tensors()) {
    if (name.ends_with(".W")) add_own_layer(weights, name.substr(0, name.size() - 2), config, parts.tensors);
  }
  weights.drop([](const std::string& name) { return name.ends_with(".W") || name.ends_with(".b"); });
  weights.replace(parts, "its layers taken apart");
}

}  // namespace

std::unique_ptr<Checkpoint> read_checkpoint(const std::filesystem::path& file, Config& config) {
  const Checkpoint::Ties ties{{kTokenTable, kLanguageHead}};
  auto weights = std::make_unique<Checkpoint>(file, io::OtherTypes::refuse, usual_spelling, ties);
  // These only predict text.
  weights->drop([](const auto& name) { return name == kLanguageNorm || name == kLanguageHead; });
  take_apart(*weights, config);
  config.backbone.vocabulary = weights->matrix_shape(kTokenTable)[0];

  Config one_step = config;
  one_step.steps = 1;
  weights->check_against([&](Graph& graph) { add_act(graph, "act", *weights, one_step, {}); });
  return weights;
}

}  // namespace tachy::groot
