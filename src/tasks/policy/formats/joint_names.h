// The names of the state's and the actions' dimensions. LeRobot saves only the actions', and openpi saves neither.
#pragma once

#include "io/json.h"
#include "tasks/policy/formats/robot_file.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// From LeRobot's config.json, if it has one name for each dimension. `spec` has its widths.
void read_action_names(const io::Json& config, PolicySpec& spec);

// Adds those of the robot file, which must agree with the checkpoint's. If the actions are the state's motors, the
// state takes their names.
void settle_joint_names(const RobotFile& robot, PolicySpec& spec);

}  // namespace tachy
