#include "runtime/presets.h"

#include <fmt/format.h>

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
  "pi05_aloha_pen_uncap": {"preset": "pi05_aloha", "default_prompt": "uncap the pen", "metadata": {}},
  "pi0_aloha": {"preset": "pi05_aloha", "policy": "pi0"},
  "pi0_aloha_pen_uncap": {"preset": "pi05_aloha_pen_uncap", "policy": "pi0"},
  "pi0_aloha_towel": {"preset": "pi0_aloha", "default_prompt": "fold the towel"},
  "pi0_aloha_tupperware": {"preset": "pi0_aloha", "default_prompt": "open the tupperware and put the food on the plate"},
  "pi0_aloha_sim": {
    "preset": "pi0_aloha", "statistics": "lerobot/aloha_sim_transfer_cube_human", "relative_dimensions": [],
    "default_prompt": "Transfer cube", "metadata": {}
  }
})";

}  // namespace

std::optional<Preset> find_preset(const std::string& name, pi05::Config::Variant variant) {
  const io::Json presets = io::Json::parse(kPresets, "the presets");
  for (const std::string& full : {name, (variant == pi05::Config::Variant::pi0 ? "pi0_" : "pi05_") + name}) {
    if (const auto settings = presets.find(full)) {
      const std::string origin = "preset " + full;
      Preset preset{io::Json::parse(settings->text(), origin), origin};
      // Nothing in their checkpoints need tell these apart.
      if (full == "pi05_droid" && name != full) {
        preset.warning =
            "droid is taken for pi05_droid, whose actions are not relative; name that, pi05_droid_finetune or "
            "pi05_full_droid_finetune, whichever trained the policy";
      }
      return preset;
    }
  }
  return std::nullopt;
}

std::string preset_names() {
  const auto presets = io::Json::parse(kPresets, "the presets").members();
  return fmt::format("{}", fmt::join(presets | std::views::keys, ", "));
}

}  // namespace tachy
