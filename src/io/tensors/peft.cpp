#include "io/tensors/peft.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "io/hub.h"

namespace tachy::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBaseLayer = ".base_layer";
constexpr std::string_view kDown = ".lora_A.weight";
constexpr std::string_view kUp = ".lora_B.weight";

// PEFT keeps adding variants of LoRA, each with a `use_*` flag or a `*_config`.
bool selects_a_variant(const std::string& key) {
  if (key == "use_rslora" || key == "eva_config") return false;
  constexpr std::array kOthers{"fan_in_fan_out",          "lora_bias",         "layer_replication",
                               "alora_invocation_tokens", "target_parameters", "trainable_token_indices"};
  return key.starts_with("use_") || key.ends_with("_config") || std::ranges::count(kOthers, key) > 0;
}

// The working directory of `lerobot-train`, if it recorded a relative output_dir and the adapter is still below that.
std::optional<fs::path> training_directory(const fs::path& folder) {
  const fs::path record = folder / "train_config.json";
  const auto recorded = fs::exists(record) ? Json::read(record).find("output_dir") : std::nullopt;
  if (!recorded || fs::path(recorded->string()).is_absolute()) return std::nullopt;
  const fs::path run = fs::canonical(folder / "../../..");  // Above checkpoints/STEP/pretrained_model.
  for (const fs::path& start : {fs::absolute(folder).lexically_normal(), run}) {
    for (fs::path above = start; above.has_relative_path();) {
      above = above.parent_path();
      if (std::error_code absent; fs::equivalent(above / recorded->string(), run, absent)) return above;
    }
  }
  return std::nullopt;
}

fs::path find_base(const Json& config, const fs::path& folder) {
  const Json name = config["base_model_name_or_path"];
  const bool is_relative = fs::path(name.string()).is_relative();
  const std::optional<fs::path> origin = is_relative ? training_directory(folder) : std::nullopt;
  std::error_code unreadable;
  if (origin && fs::is_directory(*origin / name.string(), unreadable)) return find_weights(*origin / name.string());

  const auto revision = config.find("revision");
  const bool pinned = revision && !fs::is_directory(name.string(), unreadable);
  try {
    return find_weights(require_model(pinned ? name.string() + "@" + revision->string() : name.string()));
  } catch (const Error& error) {
    const std::string advice = fmt::format(
        ". If it is a path, it is relative to the working directory of training, and this one is {}: run from there, "
        "or write the base's absolute path in this file",
        fs::current_path(unreadable).string());
    throw name.unexpected(
        fmt::format("the model that the adapter was trained on, but {}{}", error.what(), is_relative ? advice : ""));
  }
}

// The first of `patterns` that ends the module's name overrides the general setting.
Json setting_of(const std::string& module, const Json& config, const std::string& key, const std::string& patterns) {
  if (const auto overrides = config.find(patterns)) {
    for (const auto& [pattern, value] : overrides->members()) {
      if (pattern.find_first_of("*+?|()[]{}\\$") != std::string::npos) {
        throw value.unexpected("it under a module's name, not under a regular expression");
      }
      if (("." + module).ends_with("." + pattern) || "^" + module == pattern) return value;
    }
  }
  return config[key];
}

float scale_of(const std::string& module, const LoraFactors& factors, const Json& config, const fs::path& file) {
  const int64_t rank = setting_of(module, config, "r", "rank_pattern").integer(1, 1 << 16);
  const Shape& down = factors.down.shape;
  const Shape& up = factors.up.shape;
  if (down.size() != 2 || up.size() != 2 || down[0] != rank || up[1] != rank) {
    throw Error("{}: {} has lora_A {} and lora_B {}; expected two matrices of rank {}, as in adapter_config.json",
                file.string(), module, factors.down.data ? to_string(down) : "missing",
                factors.up.data ? to_string(up) : "missing", rank);
  }
  return lora_scale(module, rank, config);
}

}  // namespace

void refuse_other_methods(const Json& config, const std::set<std::string>& handled) {
  // PiSSA, OLoRA and the like change the base weights too, and the adapter does not hold that change.
  constexpr std::array kPlainStarts{"null", "true", "false", "\"gaussian\"", "\"eva\"", "\"orthogonal\""};
  const std::string fix = ": merge the adapter with PEFT's merge_and_unload, and save the result";
  for (const auto& [prefixed, value] : config.members()) {
    const std::string key = prefixed.substr(prefixed.rfind('.') + 1);
    const std::string text = value.text();
    const bool off = text == "null" || text == "false" || text == "[]" || text == "{}";
    if (!off && selects_a_variant(key) && !handled.contains(key)) throw value.unexpected("it to be off" + fix);
    if (key == "init_lora_weights" && std::ranges::count(kPlainStarts, text) == 0) {
      throw value.unexpected("a start that leaves the base weights alone" + fix);
    }
  }
}

float lora_scale(const std::string& module, int64_t rank, const Json& config, const std::string& prefix) {
  const auto stabilised = config.find(prefix + "use_rslora");
  const double divisor = stabilised && stabilised->boolean() ? std::sqrt(rank) : static_cast<double>(rank);
  const Json alpha = setting_of(module, config, prefix + "lora_alpha", prefix + "alpha_pattern");
  return static_cast<float>(alpha.number() / divisor);
}

Adapter read_adapter(const fs::path& folder) {
  const Json config = Json::read(folder / kAdapterConfig);
  if (config["peft_type"].string() != "LORA") throw config["peft_type"].unexpected("\"LORA\"");
  refuse_other_methods(config);
  Adapter adapter{find_base(config, folder)};

  std::map<std::string, LoraFactors> modules;
  for (const auto& [stored, tensor] : read_safetensors(folder / kAdapterWeights)) {
    if (tensor.dtype != DType::f32 && tensor.dtype != DType::bf16) {
      throw Error("{}: tensor {} is {}; expected float32 or bfloat16", (folder / kAdapterWeights).string(), stored,
                  to_string(tensor.dtype));
    }
    std::string name = stored.substr(stored.starts_with(kAdapterPrefix) ? kAdapterPrefix.size() : 0);
    if (const size_t at = name.find(kBaseLayer); at != std::string::npos) name.erase(at, kBaseLayer.size());
    if (name.ends_with(kDown)) {
      modules[name.substr(0, name.size() - kDown.size())].down = tensor;
    } else if (name.ends_with(kUp)) {
      modules[name.substr(0, name.size() - kUp.size())].up = tensor;
    } else {
      adapter.replacements[name] = tensor;
    }
  }
  if (modules.empty()) {
    throw Error("{} holds no LoRA factors; save the adapter again", (folder / kAdapterWeights).string());
  }
  for (auto& [module, factors] : modules) {
    factors.scale = scale_of(module, factors, config, folder / kAdapterWeights);
    adapter.factors[module + ".weight"] = factors;
  }
  return adapter;
}

}  // namespace tachy::io
