#include "tasks/policy/formats/robot_presets.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

namespace tachy {
namespace {

constexpr auto kPresets = R"({
  "pi05_libero": {
    "policy": "pi05",
    "cameras": [{"key": "observation/image", "presence": "required"},
                {"key": "observation/wrist_image", "presence": "required"}],
    "state_keys": ["observation/state"], "state_width": 8, "action_width": 7, "chunk": 10,
    "statistics": "physical-intelligence/libero", "relative_dimensions": [], "state_in_prompt": false
  },
  "pi0_libero": {"preset": "pi05_libero", "policy": "pi0", "chunk": 50, "relative_dimensions": [0, 1, 2, 3, 4, 5]},
  "pi0_libero_low_mem_finetune": {"preset": "pi0_libero"},

  "pi05_droid": {
    "policy": "pi05",
    "cameras": [{"key": "observation/exterior_image_1_left", "presence": "required"},
                {"key": "observation/wrist_image_left", "presence": "required"}],
    "ignored_cameras": ["observation/exterior_image_2_left"],
    "state_keys": ["observation/joint_position", "observation/gripper_position"],
    "state_width": 8, "action_width": 8, "chunk": 15, "statistics": "droid", "relative_dimensions": []
  },
  "pi05_droid_finetune": {"preset": "pi05_droid", "chunk": 16},
  "pi05_full_droid_finetune": {"preset": "pi05_droid", "chunk": 16, "relative_dimensions": [0, 1, 2, 3, 4, 5, 6]},
  "pi0_droid": {"preset": "pi05_droid", "policy": "pi0", "chunk": 10},
  "paligemma_diffusion_droid": {"preset": "pi0_droid"},
  "pi05_droid_jointpos_polaris": {"preset": "pi05_full_droid_finetune", "chunk": 15},
  "pi0_droid_jointpos_polaris": {"preset": "pi05_full_droid_finetune", "policy": "pi0", "chunk": 10, "token_limit": 100},
  "pi0_droid_jointpos_100k_polaris": {"preset": "pi0_droid_jointpos_polaris"},

  "pi0_fast_libero": {
    "policy": "pi0_fast",
    "cameras": [{"key": "observation/image"}, {"key": "observation/wrist_image"}], "black_cameras": [2],
    "state_keys": ["observation/state"], "state_width": 8, "action_width": 7, "chunk": 10, "token_limit": 180,
    "statistics": "physical-intelligence/libero", "relative_dimensions": [0, 1, 2, 3, 4, 5]
  },
  "pi0_fast_libero_low_mem_finetune": {"preset": "pi0_fast_libero"},
  "pi0_fast_droid": {"preset": "pi0_droid", "policy": "pi0_fast", "black_cameras": [1]},
  "pi0_fast_droid_jointpos_polaris": {
    "preset": "pi0_fast_droid", "token_limit": 180, "relative_dimensions": [0, 1, 2, 3, 4, 5, 6]
  },
  "pi0_fast_full_droid_finetune": {"preset": "pi0_fast_droid_jointpos_polaris", "chunk": 16},

  "pi05_aloha": {
    "policy": "pi05",
    "cameras": [{"key": "images/cam_high", "presence": "required"},
                {"key": "images/cam_left_wrist", "presence": "optional"},
                {"key": "images/cam_right_wrist", "presence": "optional"}],
    "ignored_cameras": ["images/cam_low"],
    "state_keys": ["state"], "state_width": 14, "action_width": 14, "chunk": 50, "statistics": "trossen",
    "aloha": true, "relative_dimensions": [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12],
    "metadata": {"reset_pose": [0, -1.5, 1.5, 0, 0, 0]}
  },
  "pi05_aloha_pen_uncap": {
    "preset": "pi05_aloha", "default_prompt": "uncap the pen", "metadata": {},
    "cameras": [{"key": "images/cam_high", "presence": "required"},
                {"key": "images/cam_left_wrist", "presence": "required"},
                {"key": "images/cam_right_wrist", "presence": "required"}]
  },
  "pi0_aloha": {"preset": "pi05_aloha", "policy": "pi0"},
  "pi0_aloha_pen_uncap": {"preset": "pi05_aloha_pen_uncap", "policy": "pi0"},
  "pi0_aloha_towel": {
    "preset": "pi0_aloha_pen_uncap", "default_prompt": "fold the towel",
    "metadata": {"reset_pose": [0, -1.5, 1.5, 0, 0, 0]}
  },
  "pi0_aloha_tupperware": {
    "preset": "pi0_aloha_towel", "default_prompt": "open the tupperware and put the food on the plate"
  },
  "pi0_aloha_sim": {
    "preset": "pi0_aloha", "statistics": "lerobot/aloha_sim_transfer_cube_human", "relative_dimensions": [],
    "default_prompt": "Transfer cube", "metadata": {}
  }
})";

using io::Json;

Json all_presets() { return Json::parse(kPresets, "the presets"); }

// A preset's settings, with those of the ones that it builds on.
std::map<std::string, std::string> settings_of(const Json& presets, const std::string& name) {
  std::map<std::string, std::string> settings;
  for (const auto& [key, value] : presets[name].members()) settings[key] = value.text();
  if (const auto base = presets[name].find("preset")) settings.merge(settings_of(presets, base->string()));
  return settings;
}

// A wrong one of these changes the actions, and nothing in a request or a checkpoint would show it.
bool act_alike(const Json& presets, const std::string& first, const std::string& second) {
  auto ours = settings_of(presets, first);
  auto theirs = settings_of(presets, second);
  return ours["chunk"] == theirs["chunk"] && ours["relative_dimensions"] == theirs["relative_dimensions"];
}

void refuse_other_configurations(const std::string& name) {
  if (name.find_first_of("./") != std::string::npos) return;  // A file.
  if (name.starts_with("paligemma_")) {
    throw Error(
        "{} is a configuration of a model that writes actions as tokens, and has no preset; if its tokens are FAST's, "
        "write a robot file",
        name);
  }
  if (name == "debug" || name == "debug_restore" || name == "debug_pi05") {
    throw Error("openpi's {} trains on made-up data and has no robot; pass a robot file", name);
  }
}

}  // namespace

bool is_preset_for(const std::string& name, const std::string& policy) {
  const Json presets = all_presets();
  return presets.find(name) && settings_of(presets, name)["policy"] == io::json_string(policy);
}

std::optional<Preset> find_preset(const std::string& name, const std::string& policy) {
  const Json presets = all_presets();
  const std::string full = presets.find(name) ? name : policy + "_" + name;
  if (!presets.find(full)) {
    refuse_other_configurations(name);
    return std::nullopt;
  }
  std::vector<std::string> fitting;
  for (const auto& [other, settings] : presets.members()) {
    if (full != name && other.find(name) != std::string::npos && is_preset_for(other, policy)) fitting.push_back(other);
  }
  if (!std::ranges::all_of(fitting, [&](const std::string& other) { return act_alike(presets, full, other); })) {
    throw Error(
        "the preset {} fits several configurations, whose actions differ: {}. Name the one that trained the policy",
        name, fmt::join(fitting, ", "));
  }
  const std::string origin = "preset " + full;
  return Preset{Json::parse(presets[full].text(), origin), origin};
}

std::string preset_names() {
  const auto presets = all_presets().members();
  return fmt::format("{}", fmt::join(presets | std::views::keys, ", "));
}

}  // namespace tachy
