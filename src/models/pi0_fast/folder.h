// What a trainer's folder says about a π0-FAST. Reading it takes no weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "models/pi0_fast/pi0_fast.h"
#include "models/pi0_fast/reply.h"
#include "tasks/policy/formats/robot_file.h"

namespace tachy::pi0_fast {

inline constexpr auto kType = "pi0_fast";  // In LeRobot's config.json, and in a robot file.

struct Saved {
  PolicySpec spec{.title = "π0-FAST", .settings = {.steps = 0, .noise_rows = 0, .continues = false}};
  Config config;  // Of what neither `spec` nor the weights say.
  ReplySettings reply;
};

// `robot` is a preset or a robot file. openpi's folder needs one.
Saved read_lerobot_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);
Saved read_openpi_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);

}  // namespace tachy::pi0_fast
