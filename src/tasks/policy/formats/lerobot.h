// LeRobot's checkpoint folder, from release 0.3 on.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tasks/policy/policy_spec.h"

namespace tachy {

// Takes the folder with config.json, and perhaps a robot file. Throws on anything that would make the actions differ
// from LeRobot's, and where LeRobot would carry on without statistics.
PolicySpec read_lerobot_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot = {});

}  // namespace tachy
