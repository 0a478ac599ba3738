#include "tasks/policy/formats/robot_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tasks/policy/formats/robot_presets.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr int64_t kMaxFileBytes = 1 << 16;

// In the order in which they are printed.
constexpr auto kSettings = std::to_array<std::string_view>({"policy",
                                                            "cameras",
                                                            "camera_order",
                                                            "ignored_cameras",
                                                            "black_cameras",
                                                            "state_keys",
                                                            "state_names",
                                                            "action_names",
                                                            "ignored_keys",
                                                            "state_width",
                                                            "action_width",
                                                            "chunk",
                                                            "executed_steps",
                                                            "denoising_steps",
                                                            "statistics",
                                                            "normalization",
                                                            "aloha",
                                                            "state_in_prompt",
                                                            "relative_dimensions",
                                                            "token_limit",
                                                            "action_tokenizer",
                                                            "default_prompt",
                                                            "pad_state_text",
                                                            "truncate_prompts",
                                                            "antialias",
                                                            "border",
                                                            "bf16_frequencies",
                                                            "rtc_config",
                                                            "limits",
                                                            "allow",
                                                            "metadata"});

Json read_file(const std::string& name) {
  std::error_code absent;
  const auto bytes = fs::file_size(name, absent);
  if (absent) {
    throw Error("the robot {} is neither a file nor a preset; the presets are {}", name, preset_names());
  }
  if (bytes > kMaxFileBytes) throw Error("{} has {} bytes; a robot file has at most {}", name, bytes, kMaxFileBytes);
  Json file = Json::read(name);
  const auto version = file.find("version");
  if (!version) throw Error("{}: version is missing; a robot file starts with \"version\": 1", name);
  if (version->number() != 1) throw version->unexpected("1; a later version needs a later tachy");
  return file;
}

}  // namespace

RobotFile::RobotFile(const std::optional<std::string>& name, const std::string& policy) {
  if (!name) return;
  std::optional<Preset> preset = find_preset(*name, policy);
  if (!preset) {
    file_ = read_file(*name);
    add(*file_, *name);
    folder_ = fs::path(*name).parent_path();
  } else {
    add(preset->settings, preset->origin);
  }
  while (const auto base = layers_.back().settings.find("preset")) {
    preset = find_preset(base->string(), policy);
    if (!preset) throw base->unexpected("one of " + preset_names());
    add(preset->settings, preset->origin);
  }
  if (const auto stated = find("policy"); stated && stated->string() != policy) {
    throw stated->unexpected(
        fmt::format("\"{}\", which the weights are; name the configuration that trained them", policy));
  }
}

void RobotFile::add_defaults(const std::string& settings, const std::string& origin) {
  add(Json::parse(settings, origin), origin);
}

std::optional<Json> RobotFile::find(const std::string& key) const {
  for (const Layer& layer : layers_) {
    if (auto value = layer.settings.find(key)) return value;
  }
  return std::nullopt;
}

bool RobotFile::is_from_preset(const std::string& key) const { return find(key) && !(file_ && file_->find(key)); }

Json RobotFile::operator[](const std::string& key) const {
  if (auto value = find(key)) return *value;
  throw Error("{}: {} is missing, and the checkpoint does not record it; state it, or a \"preset\" that does",
              layers_.front().origin, key);
}

std::vector<std::string> RobotFile::choices() const {
  std::vector<std::string> choices;
  for (const std::string_view name : kSettings) {
    const std::string key(name);
    const auto layer = std::ranges::find_if(layers_, [&](const Layer& l) { return l.settings.find(key).has_value(); });
    if (layer == layers_.end()) continue;
    choices.push_back(fmt::format("{}: {} ({})", key, layer->settings[key].text(), layer->origin));
  }
  return choices;
}

void RobotFile::add(const Json& settings, const std::string& origin) {
  std::vector<std::string_view> keys{"version", "preset"};
  keys.insert(keys.end(), kSettings.begin(), kSettings.end());
  settings.allow_only(keys);
  // A reader could take null for "none" or for "as the preset has it".
  for (const auto& [key, value] : settings.members()) {
    if (value.is_null()) throw value.unexpected("a value, or that it be left out");
  }
  layers_.push_back({settings, origin});
}

}  // namespace tachy
