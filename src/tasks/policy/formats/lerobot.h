// What LeRobot's checkpoint folders have in common, whatever the policy. These throw on anything that would make the
// actions differ from LeRobot's, and where LeRobot would carry on without statistics.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tasks/policy/formats/lerobot_pipeline.h"
#include "tasks/policy/formats/robot_file.h"
#include "tasks/policy/policy_spec.h"

namespace tachy {

// The folder with config.json: `path` itself, or the one in a training step's folder.
std::optional<std::filesystem::path> find_lerobot_folder(const std::filesystem::path& path);
// Such as "pi05". Empty if it is not LeRobot's.
std::string lerobot_type(const std::filesystem::path& path);

// LeRobot and its forks turn new mathematics on with settings named use_*.
void refuse_unknown_switches(const io::Json& config, std::initializer_list<std::string_view> known);
// A second opinion on what the checkpoint records could only be wrong.
void refuse_recorded_settings(const RobotFile& robot);
// The whole weights, or an adapter's.
std::filesystem::path find_lerobot_weights(const std::filesystem::path& folder, const io::Json& config);

// The weights, the tokenizer's usual place, `n_action_steps` and `rtc_config`. `spec` has its settings.
void read_common_settings(const std::filesystem::path& folder, const io::Json& config, PolicySpec& spec);

// From release 0.4 on, the processor files and not config.json decide the cameras, statistics and token limit.
void read_processors(const std::filesystem::path& folder, const io::Json& config, const LerobotPipeline& preprocessor,
                     const RobotFile& robot, PolicySpec& spec);
// The same for a policy that reads no text, and takes whichever frames, state and environment state its features list,
// all normalised and none padded or scaled. It sets the settings that follow from that.
void read_plain_processors(const std::filesystem::path& folder, const io::Json& config, const RobotFile& robot,
                           PolicySpec& spec);
// Two parts of those, for release 0.3. The widths need the statistics.
std::vector<Camera> read_cameras(const io::Json& features, const std::optional<io::Json>& rename_map);
void read_widths(const io::Json& config, PolicySpec& spec);
// Two more, for a family with steps of its own.
void read_exact_size(const io::Json& shape, Camera& camera);
void read_state_key(const std::optional<io::Json>& rename_map, PolicySpec& spec);

}  // namespace tachy
