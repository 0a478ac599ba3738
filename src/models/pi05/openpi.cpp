// π0.5 and π0 as openpi saves them, with their weights in safetensors.
#include "tasks/policy/formats/openpi.h"

#include "models/pi05/folder.h"
#include "tasks/policy/formats/robot_settings.h"

namespace tachy::pi05 {

Saved read_openpi_folder(const std::filesystem::path& folder, const std::optional<std::string>& robot_name) {
  const Config measured = config_from_weights(io::find_weights(folder));
  const bool pi0 = measured.variant == Config::Variant::pi0;
  Saved saved(measured.variant);
  PolicySpec& spec = saved.spec;
  spec.settings.action_width = measured.action_width;
  spec.settings.state_width = measured.state_width;

  RobotFile robot = read_openpi_robot(folder, robot_name, pi0 ? "pi0" : "pi05");
  robot.add_defaults(pi0 ? R"({"normalization": "MEAN_STD", "state_in_prompt": false, "token_limit": 48})"
                         : R"({"normalization": "QUANTILES", "state_in_prompt": true, "token_limit": 200})",
                     fmt::format("openpi's default for {}", spec.title));
  robot.add_defaults(R"({"denoising_steps": 10})", "default");
  robot.add_defaults(fmt::format(R"({{"bf16_frequencies": {}}})", measured.bf16_frequencies), "the weights' types");
  read_openpi_settings(folder, robot, spec);
  spec.prompt_format = robot["state_in_prompt"].boolean() ? PromptFormat::task_and_state : PromptFormat::clean_task;
  apply_robot_settings(robot, spec, {"aloha", "antialias", "border", "pad_state_text", "bf16_frequencies"});
  saved.config.bf16_frequencies = robot["bf16_frequencies"].boolean();
  return saved;
}

}  // namespace tachy::pi05
