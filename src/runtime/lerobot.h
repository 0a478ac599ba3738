// LeRobot's checkpoint folder, as version 0.6.1 reads it.
#pragma once

#include <filesystem>

#include "runtime/policy_spec.h"

namespace tachy {

// Takes the folder with config.json, or the training step's folder above it. Throws on anything that would make the
// actions differ from LeRobot's, and where LeRobot would carry on without statistics.
PolicySpec read_lerobot_folder(const std::filesystem::path& folder);

}  // namespace tachy
