// What openpi's checkpoint folders have in common, whatever the policy. They hold only weights and statistics, so a
// preset or a robot file says the rest.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tasks/policy/formats/robot_file.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// With its weights in safetensors.
bool is_openpi_folder(const std::filesystem::path& folder);

// Throws without a `name`, or if the folder shows that another configuration trained it.
RobotFile read_openpi_robot(const std::filesystem::path& folder, const std::optional<std::string>& name,
                            const std::string& policy);

// The cameras, the sizes and the statistics. `robot` has the policy's "normalization" and "token_limit", and `spec` has
// the padded widths.
void read_openpi_settings(const std::filesystem::path& folder, RobotFile& robot, PolicySpec& spec);

}  // namespace tachy
