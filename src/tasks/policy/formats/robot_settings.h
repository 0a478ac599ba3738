// The settings of a robot file that mean the same for every kind of checkpoint.
#pragma once

#include "tasks/policy/formats/robot_file.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// Bounds on what a configuration can make us build.
inline constexpr int64_t kMaxWidth = 1024;
inline constexpr int64_t kMaxChunk = 1024;
inline constexpr int64_t kMaxSteps = 100;
inline constexpr int64_t kMaxTokens = 2048;
inline constexpr int64_t kMaxFrameSide = 1 << 16;

// LeRobot's `rtc_config`, over the settings so far.
void apply_rtc_config(const io::Json& config, PolicySpec& spec);

// `spec` has its cameras' keys, its widths and its chunk. Adds every setting in force to its choices.
// Some settings, such as "antialias", mean something to only a few families: `honoured` are those of this one.
void apply_robot_settings(const RobotFile& robot, PolicySpec& spec,
                          std::initializer_list<std::string_view> honoured = {});

}  // namespace tachy
