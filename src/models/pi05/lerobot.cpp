// π0.5 and π0 as LeRobot saves them, from release 0.3 on.
#include "tasks/policy/formats/lerobot.h"

#include "engine/settings.h"
#include "models/pi05/folder.h"
#include "tasks/policy/formats/paligemma.h"
#include "tasks/policy/formats/robot_settings.h"

namespace tachy::pi05 {
namespace {

namespace fs = std::filesystem;
using io::Json;
using Variant = Config::Variant;

void refuse_other_models(const Json& config) {
  for (const char* key : {"adapt_to_pi_aloha", "use_delta_joint_actions_aloha"}) {
    if (flag_or(config, key, false))
      throw config[key].unexpected("false: LeRobot 0.3's ALOHA conversions are not supported");
  }
  // Release 0.3 saves use_cache, which is on by default.
  refuse_unknown_switches(config, {"use_amp", "use_cache", "use_peft", "use_proprioceptive_memory",
                                   "use_relative_actions", "use_visual_memory"});
}

double read_period(const Json& period) {
  if (period.number() <= 0) throw period.unexpected("a positive number");
  return period.number();
}

// An absent field has the same default in LeRobot as here.
void read_settings(const Json& config, Saved& saved) {
  PolicySettings& settings = saved.spec.settings;
  if (const auto field = config.find("chunk_size")) settings.chunk = field->integer(1, kMaxChunk);
  if (const auto field = config.find("num_inference_steps")) settings.steps = field->integer(1, kMaxSteps);
  if (const auto field = config.find("max_state_dim")) settings.state_width = field->integer(1, kMaxWidth);
  if (const auto field = config.find("max_action_dim")) settings.action_width = field->integer(1, kMaxWidth);
  if (const auto field = config.find("image_resolution")) settings.image_size = read_image_size(*field);
  if (const auto field = config.find("min_period")) saved.config.min_period = read_period(*field);
  if (const auto field = config.find("max_period")) saved.config.max_period = read_period(*field);
}

void read_memory(const Json& config, Saved& saved) {
  constexpr int64_t kMaxFrames = 64;
  constexpr int64_t kMaxStride = 1024;
  const bool of_frames = flag_or(config, "use_visual_memory", false);
  const bool of_states = flag_or(config, "use_proprioceptive_memory", false);
  if (!of_frames && !of_states) return;
  if (saved.config.variant == Variant::pi0) throw config["type"].unexpected(R"("pi05": π0 has no observation memory)");
  const int64_t count = config["memory_frames"].integer(1, kMaxFrames);
  const int64_t stride = config["memory_stride"].integer(1, kMaxStride);
  std::vector<int64_t> ages;
  for (int64_t age = (count - 1) * stride; age >= 0; age -= stride) ages.push_back(age);
  PolicySettings& settings = saved.spec.settings;
  if (of_frames) settings.frame_ages = ages;
  if (of_states) settings.state_ages = ages;
  settings.takes_state = of_states;
  saved.config.memory = {std::ssize(settings.frame_ages), of_states ? count : 0,
                         config["memory_temporal_attention_every"].integer(1, kMaxFrames)};
}

// The π0 of release 0.3 was another implementation, with fields of its own.
bool is_from_0_3(const Json& config) { return config.find("proj_width").has_value(); }

void read_0_3_settings(const Json& config, PolicySpec& spec) {
  spec.settings.chunk = spec.executed_steps;  // It samples only the steps that it executes.
  spec.settings.steps = config["num_steps"].integer(1, kMaxSteps);
  spec.settings.image_size = read_image_size(config["resize_imgs_with_padding"]);
  spec.settings.centred = false;
}

// Release 0.3 has no processors: the modes are in config.json, and the statistics among the weights.
void read_0_3_processing(const Json& config, PolicySpec& spec) {
  spec.prompt_format = PromptFormat::raw_task;
  spec.token_limit = config["tokenizer_max_length"].integer(1, kMaxTokens);
  spec.cameras = read_cameras(config["input_features"], std::nullopt);
  const Json modes = config["normalization_mapping"];
  check_image_mode(mode_of(modes, "VISUAL"));
  const auto read_normalizer = [&](const std::string& type, const std::string& prefix) {
    Normalizer normalizer = read_mode(mode_of(modes, type));
    normalizer.arithmetic = Normalizer::Arithmetic::lerobot_0_3;
    if (normalizer.kind != Normalizer::Kind::identity) Statistics(spec.weights).fill(prefix, normalizer);
    return normalizer;
  };
  spec.state = read_normalizer("STATE", "normalize_inputs.buffer_observation_state");
  spec.action = read_normalizer("ACTION", "unnormalize_outputs.buffer_action");
  read_widths(config, spec);
}

PromptFormat read_prompt_format(const LerobotPipeline& preprocessor, Variant variant) {
  const std::string writer = "pi05_prepare_state_tokenizer_processor_step";
  check_task_key(preprocessor, writer);
  if (variant == Variant::pi0) return PromptFormat::raw_task;
  const auto with_state = preprocessor.setting(writer, "include_state_in_prompt");
  return !with_state || is_on(*with_state) ? PromptFormat::task_and_state : PromptFormat::task_only;
}

LerobotPipeline read_preprocessor(const fs::path& folder, Variant variant) {
  using Expected = LerobotPipeline::Expected;
  constexpr auto kPi05 = std::to_array<Expected>({{"rename_observations_processor"},
                                                  {"relative_actions_processor"},
                                                  {"normalizer_processor", true},
                                                  {"pi05_prepare_state_tokenizer_processor_step", true},
                                                  {"tokenizer_processor", true}});
  constexpr auto kPi0 = std::to_array<Expected>({{"rename_observations_processor"},
                                                 {"pi0_new_line_processor", true, true},
                                                 {"tokenizer_processor", true, true},
                                                 {"relative_actions_processor"},
                                                 {"normalizer_processor", true}});
  return {folder / "policy_preprocessor.json", variant == Variant::pi0 ? kPi0 : kPi05};
}

}  // namespace

Saved read_lerobot_folder(const fs::path& folder, const std::optional<std::string>& robot_name) {
  const Json config = Json::read(folder / "config.json");
  refuse_other_models(config);
  const std::string type = config["type"].string();
  Saved saved(type == "pi0" ? Variant::pi0 : Variant::pi05);
  PolicySpec& spec = saved.spec;
  read_settings(config, saved);
  read_memory(config, saved);
  if (const auto delay = config.find("rtc_training_max_delay")) spec.trained_delay = delay->integer(0, kMaxChunk);
  read_common_settings(folder, config, spec);

  RobotFile robot(robot_name, type);
  refuse_recorded_settings(robot);
  if (is_from_0_3(config)) {
    read_0_3_settings(config, spec);
    read_0_3_processing(config, spec);
  } else {
    const LerobotPipeline preprocessor = read_preprocessor(folder, saved.config.variant);
    spec.prompt_format = read_prompt_format(preprocessor, saved.config.variant);
    read_processors(folder, config, preprocessor, robot, spec);
    settle_release(folder, preprocessor, robot, spec);
  }
  if (saved.config.memory.states > 1 && !spec.relative_dimensions.empty()) {
    throw config["use_proprioceptive_memory"].unexpected(
        "false with relative actions: LeRobot trains those from the oldest state, and executes them from the newest");
  }
  if (type != "pi0") robot.add_defaults(R"({"pad_state_text": false})", "default");
  add_lerobot_defaults(config, robot);
  apply_robot_settings(robot, spec, {"aloha", "antialias", "border", "pad_state_text", "bf16_frequencies"});
  saved.config.bf16_frequencies = robot["bf16_frequencies"].boolean();
  return saved;
}

}  // namespace tachy::pi05
