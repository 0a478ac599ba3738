#include "models/flux/lora.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "models/flux/lora_file.h"
#include "models/flux/lora_names.h"

namespace tachy::flux {
namespace {

constexpr float kStrongest = 100;
constexpr auto kUseAnother = "Use a LoRA that was trained on this model";

std::string shape_text(const HostTensor& tensor) { return tensor.data ? to_string(tensor.shape) : "missing"; }

// Empty unless they are matrices that have one.
Shape product_shape(const HostTensor& up, const HostTensor& down) {
  const bool fit = up.shape.size() == 2 && down.shape.size() == 2 && up.shape[1] == down.shape[0] && up.shape[1] > 0;
  return fit ? Shape{up.shape[0], down.shape[1]} : Shape{};
}

HostTensor multiply(const HostTensor& up, const HostTensor& down) {
  const std::vector<float> left = io::to_floats(up);
  const std::vector<float> right = io::to_floats(down);
  const int64_t rank = down.shape[0];
  const int64_t columns = down.shape[1];
  std::vector<float> product(up.shape[0] * columns);
  for (int64_t i = 0; i < std::ssize(left); ++i) {
    for (int64_t j = 0; j < columns; ++j) product[i / rank * columns + j] += left[i] * right[i % rank * columns + j];
  }
  return HostTensor::from(DType::f32, product_shape(up, down), std::move(product));
}

// Adds what one module of a file does to `changes`.
struct ModuleReader {
  const LoraFile& file;
  const std::string& name;
  const JoinedLayer& layer;
  const io::Tensors& weights;
  float strength;
  Changes& changes;
  const LoraModule& module = file.modules.at(name);
  std::string place = fmt::format("{}: {:.200}", file.path.string(), name);

  void read() const {
    const bool changes_whole = module.replacement.data || module.weight_difference.data || module.bias_difference.data;
    const bool is_lora = module.down.data || module.up.data || module.up_bias.data || module.magnitudes.data;
    if (module.is_lokr() && is_lora) throw Error("{} has the factors of both LoRA and LoKr; keep one kind", place);
    if (module.is_lokr()) {
      add_kronecker();
    } else if (is_lora || !changes_whole) {
      add_product();
    }
    if (module.replacement.data) add_whole(".weight", 0, module.replacement, 1);
    if (module.weight_difference.data) add_whole(".weight", 1, module.weight_difference, strength);
    if (module.bias_difference.data) add_whole(".bias", 1, module.bias_difference, strength);
  }

  // Of the parts' weights or biases, joined.
  [[nodiscard]] Shape joined_shape(const std::string& ending) const {
    Shape shape;
    for (const std::string& part : layer.parts) {
      const auto found = weights.find(part + ending);
      if (found == weights.end()) throw Error("{} changes {}{}, which is absent. {}", place, part, ending, kUseAnother);
      const int64_t rows = shape.empty() ? 0 : shape[0];
      shape = found->second.shape;
      shape.at(0) += rows;
    }
    return shape;
  }

  [[nodiscard]] Shape matrix_shape() const {
    Shape shape = joined_shape(".weight");
    if (shape.size() != 2) throw Error("{} has factors, but is no matrix. {}", place, kUseAnother);
    return shape;
  }

  [[nodiscard]] std::vector<HostTensor> split(const HostTensor& tensor, const Shape& expected) const {
    if (tensor.shape == expected) return layer.split(tensor, place);
    throw Error("{} has a tensor {}; expected {}. {}", place, shape_text(tensor), to_string(expected), kUseAnother);
  }

  void add_product() const {
    const Shape shape = matrix_shape();
    if (product_shape(module.up, module.down) != shape) {
      throw Error("{} has factors {} and {}; expected [rank, {}] and [{}, rank]. {}", place, shape_text(module.down),
                  shape_text(module.up), shape[1], shape[0], kUseAnother);
    }
    const float scale = strength * file.scale_of(name);
    const std::vector<HostTensor> ups = layer.split(module.up, place);
    const auto magnitudes = module.magnitudes.data ? split(module.magnitudes, {shape[0]}) : decltype(ups)(ups.size());
    for (size_t i = 0; i < ups.size(); ++i) {
      changes.factors.emplace(layer.parts[i] + ".weight", io::LoraFactors{module.down, ups[i], scale, magnitudes[i]});
    }
    if (module.up_bias.data) add_whole(".bias", 1, module.up_bias, scale);
  }

  void add_kronecker() const {
    const auto shape_of = [](const HostTensor& whole, const HostTensor& up, const HostTensor& down) {
      return !whole.data ? product_shape(up, down) : up.data || down.data ? Shape{} : whole.shape;
    };
    const Shape first = shape_of(module.w1, module.w1_up, module.w1_down);
    const Shape second = shape_of(module.w2, module.w2_up, module.w2_down);
    const Shape shape = matrix_shape();
    if (first.size() != 2 || second.size() != 2 || Shape{first[0] * second[0], first[1] * second[1]} != shape) {
      throw Error("{} has LoKr factors {} and {}; expected two whose Kronecker product is {}. {}", place,
                  to_string(first), to_string(second), to_string(shape), kUseAnother);
    }
    io::LoraFactors factors{.down = module.w2.data ? module.w2 : multiply(module.w2_up, module.w2_down),
                            .up = module.w1.data ? module.w1 : multiply(module.w1_up, module.w1_down),
                            .scale = strength * file.scale_of(name)};
    // The product's halves are those of its first factor.
    if (layer.swaps_halves) factors.up = layer.split(factors.up, place)[0];
    for (int64_t row = 0; const std::string& part : layer.parts) {
      factors.kronecker_row = std::exchange(row, row + layer.part_rows);
      changes.factors.emplace(part + ".weight", factors);
    }
  }

  // Each part's tensor becomes `kept` times itself, plus `scale` times its rows of `given`.
  void add_whole(const std::string& ending, float kept, const HostTensor& given, float scale) const {
    const std::vector<HostTensor> pieces = split(given, joined_shape(ending));
    for (size_t i = 0; i < pieces.size(); ++i) {
      const std::string own = layer.parts[i] + ending;
      HostTensor& tensor = changes.tensors.try_emplace(own, weights.at(own)).first->second;
      if (tensor.dtype != DType::f32 && tensor.dtype != DType::bf16) {
        throw Error("{} changes the whole of {}, which is quantised; use the original weights", place, own);
      }
      std::vector<float> values = io::to_floats(tensor);
      std::ranges::transform(values, io::to_floats(pieces[i]), values.begin(),
                             [&](float value, float change) { return kept * value + scale * change; });
      tensor = HostTensor::from(DType::f32, tensor.shape, std::move(values));
    }
  }
};

// ComfyUI saves these of CLIP too, and FLUX never reads them.
bool is_unused_module(const std::string& name) {
  return name.ends_with("text_projection") || name.ends_with("logit_scale");
}

// Some files hold a layer's factors under two namings. diffusers then takes the lowest of these.
int precedence(const std::string& name) {
  return name.starts_with("transformer.") ? 0 : name.starts_with("lora_transformer_") ? 1 : 2;
}

}  // namespace

Lora lora_named(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (std::error_code absent; equals == std::string::npos || std::filesystem::exists(text, absent)) return {text};
  Lora lora{text.substr(0, equals)};
  const std::string_view number = std::string_view(text).substr(equals + 1);
  const auto [end, error] = std::from_chars(number.begin(), number.end(), lora.strength);
  if (error == std::errc() && end == number.end() && std::abs(lora.strength) <= kStrongest) return lora;
  throw Error("the LoRA is '{:.200}'; expected FILE, or FILE=STRENGTH with a number from -{} to {}", text, kStrongest,
              kStrongest);
}

Changes read_lora(const Lora& lora, const io::Tensors& weights, const TransformerConfig& config) {
  const LoraNames names(weights, config);
  const LoraFile file(lora.file);
  std::map<std::string, const JoinedLayer*> layers;
  std::map<std::string, std::set<int>> namings;  // By the part that they change.
  for (const auto& [name, module] : file.modules) {
    if (is_unused_module(name)) continue;
    const JoinedLayer* layer = layers[name] = names.find(name);
    if (layer == nullptr)
      throw Error("{}: {:.200} is no layer of this model. {}", file.path.string(), name, kUseAnother);
    for (const std::string& part : layer->parts) namings[part].insert(precedence(name));
  }
  Changes changes;
  for (const auto& [name, layer] : layers) {
    const auto is_named_better = [&, own = precedence(name)](const auto& part) { return *namings[part].begin() < own; };
    if (std::ranges::all_of(layer->parts, is_named_better)) continue;
    if (std::ranges::any_of(layer->parts, is_named_better)) {
      throw Error("{}: a part of {:.200} is there under two names; keep one", file.path.string(), name);
    }
    ModuleReader{file, name, *layer, weights, lora.strength, changes}.read();
  }
  return changes;
}

}  // namespace tachy::flux
