// Diffusion Policy as LeRobot saves it. Reading the folder takes no weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "models/diffusion/diffusion.h"
#include "tasks/policy/policy_spec.h"

namespace tachy::diffusion {

struct Saved {
  Saved();  // LeRobot's defaults.

  PolicySpec spec;
  Config config;
};

Saved read_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);

}  // namespace tachy::diffusion
