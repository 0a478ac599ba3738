#include "models/flux/lora_file.h"

#include <algorithm>
#include <array>

namespace tachy::flux {
namespace {

constexpr auto kDiffusersWeights = "pytorch_lora_weights.safetensors";

// The first that ends a tensor's name says what it is.
constexpr auto kEndings = std::to_array<std::pair<std::string_view, HostTensor LoraModule::*>>(
    {{".lora_A.weight", &LoraModule::down},
     {".lora_B.weight", &LoraModule::up},
     {".lora_A.default.weight", &LoraModule::down},
     {".lora_B.default.weight", &LoraModule::up},
     {".lora_down.weight", &LoraModule::down},
     {".lora_up.weight", &LoraModule::up},
     {".lora.down.weight", &LoraModule::down},
     {".lora.up.weight", &LoraModule::up},
     {".lora_linear_layer.down.weight", &LoraModule::down},
     {".lora_linear_layer.up.weight", &LoraModule::up},
     {"_lora.down.weight", &LoraModule::down},
     {"_lora.up.weight", &LoraModule::up},
     {".down.weight", &LoraModule::down},
     {".up.weight", &LoraModule::up},
     {".lora_B.bias", &LoraModule::up_bias},
     {".lora_magnitude_vector", &LoraModule::magnitudes},
     {".lora_magnitude_vector.weight", &LoraModule::magnitudes},
     {".lokr_w1", &LoraModule::w1},
     {".lokr_w1_a", &LoraModule::w1_up},
     {".lokr_w1_b", &LoraModule::w1_down},
     {".lokr_w2", &LoraModule::w2},
     {".lokr_w2_a", &LoraModule::w2_up},
     {".lokr_w2_b", &LoraModule::w2_down},
     {".alpha", &LoraModule::alpha},
     {".scale.diff", &LoraModule::weight_difference},
     {".diff", &LoraModule::weight_difference},
     {".diff_b", &LoraModule::bias_difference},
     {".scale", &LoraModule::replacement}});

// Gives the module's name too.
std::pair<std::string, HostTensor LoraModule::*> kind_of(const std::string& name) {
  for (const auto& [ending, member] : kEndings) {
    if (name.ends_with(ending)) return {name.substr(0, name.size() - ending.size()), member};
  }
  const bool is_norm = name.find(".attn.norm_") != std::string::npos && name.ends_with(".weight");
  return {name.substr(0, name.rfind('.')), is_norm ? &LoraModule::replacement : nullptr};
}

std::map<std::string, LoraModule> read_modules(const std::filesystem::path& file) {
  std::map<std::string, LoraModule> modules;
  for (auto [name, tensor] : io::read_safetensors(file, io::OtherTypes::convert)) {
    const auto [module, member] = kind_of(name);
    if (member == nullptr || tensor.dtype == DType::i8 || tensor.dtype == DType::u8) {
      throw Error(
          "{}: tensor {:.200} is not one of a plain LoRA, of PEFT's DoRA or of LoKr; docs/guides/image-generation.md "
          "lists the forms. Merge any other into the model, and pass a whole model as --weights",
          file.string(), name);
    }
    if (tensor.bytes() == 0) throw Error("{}: tensor {:.200} is empty", file.string(), name);
    if (tensor.dtype == DType::e4m3) tensor = HostTensor::from(DType::f32, tensor.shape, io::to_floats(tensor));
    HostTensor& part = modules[module].*member;
    if (part.data) throw Error("{}: tensor {:.200} is there under two names; keep one", file.string(), name);
    part = tensor;
  }
  if (modules.empty()) throw Error("{} holds no LoRA factors", file.string());
  return modules;
}

std::filesystem::path file_of(const std::filesystem::path& path) {
  std::error_code absent;
  if (!is_directory(path, absent)) return path;
  return path / (exists(path / kDiffusersWeights, absent) ? kDiffusersWeights : io::kAdapterWeights);
}

// diffusers notes them in the header, and PEFT itself keeps them beside the factors.
std::optional<io::Json> read_settings(const std::filesystem::path& file,
                                      const std::map<std::string, LoraModule>& modules) {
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

// PEFT divides LoKr's alpha by the rank of its configuration, even if both factors are whole.
float lokr_scale(const io::Json& settings, const std::string& part) {
  for (const char* key : {"rank_pattern", "alpha_pattern"}) {
    if (const auto pattern = settings.find_set(part + key)) throw pattern->unexpected("none, for LoKr");
  }
  return static_cast<float>(settings[part + "alpha"].number() / settings[part + "r"].number(1, 0x1p63));
}

}  // namespace

LoraFile::LoraFile(const std::filesystem::path& given)
    : path(file_of(given)), modules(read_modules(path)), settings(read_settings(path, modules)) {
  if (settings) io::refuse_other_methods(*settings, {"use_dora", "lora_bias", "use_effective_conv2d"});
}

float LoraFile::scale_of(const std::string& name) const {
  const LoraModule& module = modules.at(name);
  const HostTensor& down = !module.is_lokr() ? module.down : module.w2_down.data ? module.w2_down : module.w1_down;
  const int64_t rank = down.data ? down.shape[0] : 0;
  if (module.alpha.data) {
    if (element_count(module.alpha.shape) == 1) {
      return rank == 0 ? 1 : io::to_floats(module.alpha)[0] / static_cast<float>(rank);
    }
    throw Error("{}: {:.200} has an alpha of shape {}; expected one number", path.string(), name,
                to_string(module.alpha.shape));
  }
  if (!settings) return 1;
  // diffusers puts the name of the part that a setting is for before its key.
  const auto describes = [&](const std::string& prefix) {
    return settings->find(prefix + "r") || settings->find(prefix + "lora_alpha");
  };
  std::string part = name.substr(0, name.find('.') + 1);
  size_t start = part.size();
  if (!describes(part)) {
    part.clear();
    start = name.starts_with(io::kAdapterPrefix) ? io::kAdapterPrefix.size() : 0;
  }
  if (!describes(part)) return 1;
  return module.is_lokr() ? lokr_scale(*settings, part) : io::lora_scale(name.substr(start), rank, *settings, part);
}

}  // namespace tachy::flux
