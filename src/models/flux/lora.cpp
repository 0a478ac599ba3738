#include "models/flux/lora.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "models/flux/lora_names.h"

namespace tachy::flux {
namespace {

constexpr float kStrongest = 100;
constexpr auto kDiffusersWeights = "pytorch_lora_weights.safetensors";

struct Module {
  HostTensor down;
  HostTensor up;
  HostTensor alpha;
};

std::map<std::string, Module> read_modules(const std::filesystem::path& file) {
  constexpr auto kEndings =
      std::to_array<std::pair<std::string_view, HostTensor Module::*>>({{".lora_A.weight", &Module::down},
                                                                        {".lora_B.weight", &Module::up},
                                                                        {".lora_A.default.weight", &Module::down},
                                                                        {".lora_B.default.weight", &Module::up},
                                                                        {".lora_down.weight", &Module::down},
                                                                        {".lora_up.weight", &Module::up},
                                                                        {".lora.down.weight", &Module::down},
                                                                        {".lora.up.weight", &Module::up},
                                                                        {".alpha", &Module::alpha}});
  std::map<std::string, Module> modules;
  for (const auto& named : io::read_safetensors(file, io::OtherTypes::convert)) {
    const auto& [name, tensor] = named;
    const auto* ending =
        std::ranges::find_if(kEndings, [&](const auto& each) { return named.first.ends_with(each.first); });
    if (ending == kEndings.end() || (tensor.dtype != DType::f32 && tensor.dtype != DType::bf16)) {
      throw Error(
          "{}: tensor {:.200} is not named as a plain LoRA's are; docs/guides/image-generation.md lists the forms. "
          "Merge any other into the model",
          file.string(), name);
    }
    HostTensor& part = modules[name.substr(0, name.size() - ending->first.size())].*ending->second;
    if (part.data) throw Error("{}: tensor {:.200} is there under two names; keep one", file.string(), name);
    part = tensor;
  }
  if (modules.empty()) throw Error("{} holds no LoRA factors", file.string());
  return modules;
}

// diffusers notes PEFT's settings in the header, each key after the name of the part that it is for.
float scale_of(const std::string& name, const Module& module, const std::optional<io::Json>& settings) {
  const int64_t rank = module.down.shape[0];
  if (module.alpha.data) return io::to_floats(module.alpha)[0] / static_cast<float>(rank);
  const std::string part = name.substr(0, name.find('.') + 1);
  if (settings && settings->find(part + "lora_alpha"))
    return io::lora_scale(name.substr(part.size()), rank, *settings, part);
  if (!settings || !settings->find("lora_alpha")) return 1;
  return io::lora_scale(name.substr(name.starts_with(io::kAdapterPrefix) ? io::kAdapterPrefix.size() : 0), rank,
                        *settings);
}

// A folder is PEFT's or diffusers'.
std::filesystem::path file_of(const std::filesystem::path& path) {
  std::error_code absent;
  if (!is_directory(path, absent)) return path;
  return path / (exists(path / kDiffusersWeights, absent) ? kDiffusersWeights : io::kAdapterWeights);
}

// PEFT itself keeps them beside the factors.
std::optional<io::Json> read_settings(const std::filesystem::path& file, const std::map<std::string, Module>& modules) {
  if (const auto text = io::read_metadata(file, "lora_adapter_metadata")) {
    return io::Json::parse(*text, file.string() + "'s lora_adapter_metadata");
  }
  const std::filesystem::path config = file.parent_path() / io::kAdapterConfig;
  if (file.filename() == io::kAdapterWeights) return io::Json::read(config);
  const auto& [name, module] = *modules.begin();
  if (!name.starts_with(io::kAdapterPrefix) || module.alpha.data || !exists(config)) return std::nullopt;
  throw Error(
      "{} lies beside {}, which would set its strength. If the two belong together, name it {}; or else move it",
      file.string(), io::kAdapterConfig, io::kAdapterWeights);
}

HostTensor rows_of(const HostTensor& matrix, int64_t first, int64_t count) {
  const int64_t offset = bytes_of(matrix.dtype, first * matrix.shape[1]);
  return {matrix.dtype, {count, matrix.shape[1]}, {matrix.data, matrix.data.get() + offset}};
}

HostTensor with_halves_swapped(const HostTensor& matrix) {
  std::vector<float> values = io::to_floats(matrix);
  std::ranges::rotate(values, values.begin() + std::ssize(values) / 2);
  return HostTensor::from(DType::f32, matrix.shape, std::move(values));
}

void check_shapes(const std::string& place, const Module& module, const Shape& product) {
  const auto& [down, up, alpha] = module;
  const int64_t rank = down.shape.empty() ? 0 : down.shape[0];
  if (rank == 0 || down.shape != Shape{rank, product[1]} || up.shape != Shape{product[0], rank}) {
    throw Error(
        "{} has factors {} and {}; expected [rank, {}] and [{}, rank]. Use a LoRA that was trained on this model",
        place, down.data ? to_string(down.shape) : "missing", up.data ? to_string(up.shape) : "missing", product[1],
        product[0]);
  }
  if (alpha.data && element_count(alpha.shape) != 1) {
    throw Error("{} has an alpha of shape {}; expected one number", place, to_string(alpha.shape));
  }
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
  const std::filesystem::path file = file_of(lora.file);
  const std::map<std::string, Module> modules = read_modules(file);
  const std::optional<io::Json> settings = read_settings(file, modules);
  if (settings) io::refuse_other_methods(*settings);
  Changes changes;
  for (const auto& [name, module] : modules) {
    const std::string place = fmt::format("{}: {:.200}", file.string(), name);
    const LoraTarget* target = names.find(name);
    if (target == nullptr) throw Error("{} is no layer of this model; use a LoRA that was trained on it", place);
    Shape product{0, weights.at(target->weights[0]).shape[1]};
    for (const std::string& weight : target->weights) product[0] += weights.at(weight).shape[0];
    check_shapes(place, module, product);

    const float scale = lora.strength * scale_of(name, module, settings);
    const HostTensor up = target->swaps_halves ? with_halves_swapped(module.up) : module.up;
    int64_t first = 0;
    for (const std::string& weight : target->weights) {
      const int64_t rows = weights.at(weight).shape[0];
      changes.emplace(weight, io::LoraFactors{module.down, rows_of(up, first, rows), scale});
      first += rows;
    }
  }
  return changes;
}

}  // namespace tachy::flux
