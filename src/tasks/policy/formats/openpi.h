// openpi's checkpoint folder, with its weights in safetensors.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tasks/policy/policy_spec.h"

namespace tachy {

// The folder holds only weights and statistics, so this throws without a `robot`: a preset or a robot file.
PolicySpec read_openpi_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot);

}  // namespace tachy
