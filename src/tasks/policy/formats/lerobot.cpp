#include "tasks/policy/formats/lerobot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <ranges>

#include "io/json.h"
#include "io/tensors/peft.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/formats/lerobot_pipeline.h"
#include "tasks/policy/formats/lerobot_statistics.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/formats/training_data.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

using Variant = pi05::Config::Variant;

bool is_set(const Json& config, const std::string& key) {
  const auto flag = config.find(key);
  return flag && flag->boolean();
}

void refuse_other_models(const Json& config) {
  if (config["type"].string() != "pi05" && config["type"].string() != "pi0") {
    throw config["type"].unexpected(R"("pi05" or "pi0", the only policies that are supported)");
  }
  for (const char* key : {"use_visual_memory", "use_proprioceptive_memory"}) {
    if (is_set(config, key)) throw config[key].unexpected("false: observation memory is not supported");
  }
  for (const char* key : {"adapt_to_pi_aloha", "use_delta_joint_actions_aloha"}) {
    if (is_set(config, key)) throw config[key].unexpected("false: LeRobot 0.3's ALOHA conversions are not supported");
  }
  // LeRobot and its forks turn new mathematics on with such flags. Release 0.3 saves use_cache, which is on by default.
  constexpr auto kKnown = std::to_array<std::string_view>({"use_amp", "use_cache", "use_peft", "use_relative_actions"});
  for (const auto& [key, value] : config.members()) {
    if (key.starts_with("use_") && std::ranges::count(kKnown, key) == 0 && config.find_set(key)) {
      throw value.unexpected("false: tachy does not know this setting. If it only affects training, set it to false");
    }
  }
}

// LeRobot casts the whole model to its dtype, the buffer of rotary frequencies included.
bool is_bfloat16(const Json& config) {
  const auto dtype = config.find("dtype");
  std::string name = dtype ? dtype->string() : "float32";
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name != "bfloat16" && name != "float32" && name != "float") throw dtype->unexpected(R"("float32" or "bfloat16")");
  return name == "bfloat16";
}

fs::path find_weights(const fs::path& folder, const Json& config) {
  const fs::path adapter = folder / io::kAdapterWeights;
  const fs::path whole = io::find_weights(folder);
  if (!fs::exists(adapter) && !fs::exists(whole) && fs::is_directory(folder / "pytorch_model_fsdp_0")) {
    throw Error(
        "{0} has its weights only as DCP shards, in pytorch_model_fsdp_0. Merge them with "
        "`lerobot-convert-dcp --checkpoint_dir={0}`",
        folder.string());
  }
  if (!fs::exists(adapter) && is_set(config, "use_peft")) {
    throw config["use_peft"].unexpected(
        fmt::format("{} beside it; or false, if the adapter is merged into the weights", io::kAdapterWeights));
  }
  if (fs::exists(adapter) && fs::exists(whole) && !is_set(config, "use_peft")) {
    throw Error(
        "{} holds both an adapter and whole weights. Set use_peft in config.json to run the adapter, or move "
        "{} away to run the weights",
        folder.string(), io::kAdapterWeights);
  }
  return fs::exists(adapter) ? adapter : whole;
}

int64_t read_image_size(const Json& resolution) {
  constexpr int64_t kPatch = 14;
  std::vector<int64_t> sides;
  for (const Json& side : resolution.items()) sides.push_back(side.integer(kPatch, 1024));
  if (sides.size() != 2 || sides[0] != sides[1] || sides[0] % kPatch != 0) {
    throw resolution.unexpected("a square of whole 14-pixel patches, such as [224, 224]");
  }
  return sides[0];
}

double read_period(const Json& period) {
  if (period.number() <= 0) throw period.unexpected("a positive number");
  return period.number();
}

// An absent field has the same default in LeRobot as in `pi05::Config`.
pi05::Config read_settings(const Json& config) {
  pi05::Config settings{.variant = config["type"].string() == "pi0" ? Variant::pi0 : Variant::pi05};
  if (const auto field = config.find("chunk_size")) settings.chunk = field->integer(1, kMaxChunk);
  if (const auto field = config.find("num_inference_steps")) settings.steps = field->integer(1, kMaxSteps);
  if (const auto field = config.find("max_state_dim")) settings.state_width = field->integer(1, kMaxWidth);
  if (const auto field = config.find("max_action_dim")) settings.action_width = field->integer(1, kMaxWidth);
  if (const auto field = config.find("image_resolution")) settings.image_size = read_image_size(*field);
  if (const auto field = config.find("min_period")) settings.min_period = read_period(*field);
  if (const auto field = config.find("max_period")) settings.max_period = read_period(*field);
  return settings;
}

// The π0 of release 0.3 was another implementation, with fields of its own.
bool is_from_0_3(const Json& config) { return config.find("proj_width").has_value(); }

void read_0_3_settings(const Json& config, PolicySpec& spec) {
  spec.settings.chunk = spec.executed_steps;  // It samples only the steps that it executes.
  spec.settings.steps = config["num_steps"].integer(1, kMaxSteps);
  spec.settings.image_size = read_image_size(config["resize_imgs_with_padding"]);
  spec.settings.centred = false;
}

int64_t read_width(const Json& feature, int64_t highest) {
  const std::vector<Json> shape = feature["shape"].items();
  if (shape.size() != 1) throw feature["shape"].unexpected("one dimension");
  return shape[0].integer(1, highest);
}

std::vector<Camera> read_cameras(const Json& features, const std::optional<Json>& rename_map) {
  std::map<std::string, std::string> renames;
  if (rename_map) {
    for (const auto& [from, to] : rename_map->members()) renames[from] = to.string();
  }
  std::vector<Camera> cameras;
  for (const auto& [key, feature] : features.members()) {
    if (read_feature_type(feature) != "VISUAL") continue;
    Camera camera{key};
    // `empty_cameras` adds slots that training always masked, so leaving them out is exact.
    const bool placeholder = key.starts_with("observation.images.empty_camera_");
    if (!placeholder && !renames.contains(key)) camera.names.push_back(key);
    for (const auto& [from, to] : renames) {
      if (to == key) camera.names.push_back(from);
    }
    if (!camera.names.empty()) cameras.push_back(camera);
  }
  if (cameras.empty() || std::ssize(cameras) > kMaxCameras) {
    throw features.unexpected(fmt::format("from 1 to {} cameras, of type VISUAL", kMaxCameras));
  }
  return cameras;
}

// Training lists the cameras in one order in both files. A tool that sorts either's keys leaves it in doubt.
void settle_camera_order(const LerobotPipeline& preprocessor, const RobotFile& robot, std::vector<Camera>& cameras) {
  std::vector<size_t> places;  // In config.json, of the cameras as the preprocessor lists them.
  const auto features = preprocessor.setting("normalizer_processor", "features");
  for (const auto& [key, feature] : features ? features->members() : std::vector<std::pair<std::string, Json>>()) {
    const auto camera = std::ranges::find(cameras, key, &Camera::key);
    if (camera != cameras.end()) places.push_back(camera - cameras.begin());
  }
  std::vector<size_t> slots = places;
  std::ranges::sort(slots);
  std::vector<Camera> reordered = cameras;
  for (size_t i = 0; i < slots.size(); ++i) reordered[slots[i]] = cameras[places[i]];

  if (const auto chosen = robot.find("camera_order")) {
    if (chosen->string() == "preprocessor") {
      cameras = reordered;
    } else if (chosen->string() != "config") {
      throw chosen->unexpected(R"("config" or "preprocessor")");
    }
  } else if (slots != places) {
    throw Error(
        "config.json and {} list the cameras in different orders, ({}) and ({}), and the order changes the actions. "
        "The keys of one were probably sorted; train_config.json has the order of training. In a robot file, set "
        "\"camera_order\" to \"config\" or \"preprocessor\"",
        preprocessor.file(), fmt::join(cameras | std::views::transform(&Camera::key), ", "),
        fmt::join(reordered | std::views::transform(&Camera::key), ", "));
  }
}

// Release 0.4 padded images and π0.5's state otherwise, and saved the same files as 0.5.0.
bool may_be_from_0_4(const fs::path& folder, const LerobotPipeline& preprocessor) {
  // From 0.5.1 on this step is saved, enabled or not, unless the run took its steps from an older base model.
  if (preprocessor.lists("relative_actions_processor")) return false;
  if (preprocessor.artifact("tokenizer_processor", "tokenizer_name")) return false;
  const fs::path record = folder / "train_config.json";
  const auto policy = fs::exists(record) ? Json::read(record).find("policy") : std::nullopt;
  return !policy || !policy->find("use_relative_actions");
}

void settle_release(const LerobotPipeline& preprocessor, RobotFile& robot, const PolicySpec& spec) {
  const auto border = robot.find("border");
  const bool has_state_text = spec.prompt_format == PromptFormat::task_and_state;
  if (!border) {
    throw Error(
        "{} is from before LeRobot 0.5.1, and does not say which release trained the policy. Release 0.4 padded "
        "images{} differently, which changes the actions. In a robot file, set \"border\": -3 if 0.4 trained it, or "
        "\"border\": -1 if a later release did",
        preprocessor.file(), has_state_text ? " and the state" : "");
  }
  if (border->number() == -3 && has_state_text) robot.add_defaults(R"({"pad_state_text": true})", "LeRobot 0.4");
}

// As Python iterates over a setting and prints its items: a string gives its letters.
std::vector<std::string> lowercase_strings(const std::optional<Json>& setting) {
  std::vector<std::string> strings;
  if (setting && setting->is_string()) {
    for (const char letter : setting->string()) strings.emplace_back(1, letter);
  } else if (setting) {
    for (const Json& item : setting->items()) {
      strings.push_back(item.is_string() ? item.string() : item.is_null() ? "" : item.text());
    }
  }
  for (std::string& text : strings) {
    std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  }
  return strings;
}

PromptFormat read_prompt_format(const LerobotPipeline& preprocessor, Variant variant) {
  const std::string writer = "pi05_prepare_state_tokenizer_processor_step";
  const auto key_of = [&](const std::string& step) {
    const auto key = preprocessor.setting(step, "task_key");
    return key ? key->string() : "task";
  };
  if (key_of("tokenizer_processor") != key_of(writer)) {
    throw Error("{}: the tokenizer's task_key is {:.100}, but the step before it writes {:.100}; expected the same",
                preprocessor.file(), io::json_string(key_of("tokenizer_processor")), io::json_string(key_of(writer)));
  }
  if (variant == Variant::pi0) return PromptFormat::raw_task;
  const auto with_state = preprocessor.setting(writer, "include_state_in_prompt");
  return !with_state || is_on(*with_state) ? PromptFormat::task_and_state : PromptFormat::task_only;
}

std::vector<size_t> read_relative_dimensions(const LerobotPipeline& preprocessor, const LerobotPipeline& postprocessor,
                                             const PolicySpec& spec) {
  const bool relative = preprocessor.has("relative_actions_processor");
  if (relative != postprocessor.has("absolute_actions_processor")) {
    throw Error(
        "relative_actions_processor in {} and absolute_actions_processor in {} disagree; enable both or neither",
        preprocessor.file(), postprocessor.file());
  }
  if (!relative) return {};
  if (spec.state_width < spec.action_width) {
    throw Error("{} makes {} action dimensions relative to a state of only {}; expected a state at least as wide",
                preprocessor.file(), spec.action_width, spec.state_width);
  }
  const auto names = lowercase_strings(preprocessor.setting("relative_actions_processor", "action_names"));
  const auto exempt = lowercase_strings(preprocessor.setting("relative_actions_processor", "exclude_joints"));
  std::vector<size_t> dimensions;
  for (size_t i = 0; i < static_cast<size_t>(spec.action_width); ++i) {
    const auto in_name = [&](const std::string& part) {
      return !part.empty() && names[i].find(part) != std::string::npos;
    };
    if (i >= names.size() || std::ranges::none_of(exempt, in_name)) dimensions.push_back(i);
  }
  return dimensions;
}

void read_widths(const Json& config, PolicySpec& spec) {
  // A fine-tune's config.json can keep its base model's state width. LeRobot never looks at it: the statistics decide.
  spec.state_width = spec.state.first.size() > 1 ? std::ssize(spec.state.first)
                                                 : read_width(config["input_features"]["observation.state"], kMaxWidth);
  broadcast(spec.state, spec.state_width);
  if (spec.settings.variant == Variant::pi0 && spec.state_width > spec.settings.state_width) {
    throw Error("the state has {} values, but max_state_dim in config.json is {}; use the files of one training run",
                spec.state_width, spec.settings.state_width);
  }
  const Json action = config["output_features"]["action"];
  spec.action_width = read_width(action, spec.settings.action_width);
  broadcast(spec.action, spec.action_width);
  if (spec.action.kind != Normalizer::Kind::identity && std::ssize(spec.action.first) != spec.action_width) {
    throw action["shape"].unexpected(fmt::format("[{}], as in the action's statistics", spec.action.first.size()));
  }
}

// From release 0.7 on, the tokenizer is saved with the policy. Before, the step only names it.
void read_tokenizer_place(const fs::path& folder, const LerobotPipeline& preprocessor, PolicySpec& spec) {
  if (const auto saved = preprocessor.artifact("tokenizer_processor", "tokenizer_name")) {
    spec.tokenizer_name.clear();
    const auto file = find_tokenizer_in(*saved);
    if (file || !fs::exists(spec.tokenizer)) spec.tokenizer = file.value_or(*saved / "tokenizer.json");
  } else if (const auto name = preprocessor.setting("tokenizer_processor", "tokenizer_name")) {
    spec.tokenizer_name = name->string();
    if (fs::exists(spec.tokenizer) || fs::path(spec.tokenizer_name).is_absolute()) return;
    spec.tokenizer = find_tokenizer_in(folder / spec.tokenizer_name).value_or(spec.tokenizer);
  }
}

// From release 0.4 on, these files and not config.json decide how LeRobot processes.
void read_processors(const fs::path& folder, const Json& config, RobotFile& robot, PolicySpec& spec) {
  const auto preprocessor = LerobotPipeline::preprocessor(folder, spec.settings.variant);
  const auto postprocessor = LerobotPipeline::postprocessor(folder);
  const auto max_length = preprocessor.setting("tokenizer_processor", "max_length");
  spec.token_limit = max_length ? max_length->integer(1, kMaxTokens) : 512;
  read_tokenizer_place(folder, preprocessor, spec);
  spec.prompt_format = read_prompt_format(preprocessor, spec.settings.variant);

  const auto rename_map = preprocessor.setting("rename_observations_processor", "rename_map");
  spec.cameras = read_cameras(config["input_features"], rename_map);
  for (const Camera& camera : spec.cameras) preprocessor.check_unnormalized(camera.key);

  for (const auto& [from, to] : rename_map ? rename_map->members() : std::vector<std::pair<std::string, Json>>()) {
    if (to.string() == "observation.state") spec.state_keys = {from};
  }
  spec.state = preprocessor.observation_normalizer("observation.state");
  spec.action = postprocessor.action_normalizer();
  read_widths(config, spec);
  const io::Tensors statistics = preprocessor.all_statistics();
  find_untrained_cameras(statistics, spec.cameras);
  read_extremes(statistics, "observation.state", spec.state_width, spec.state);
  read_extremes(postprocessor.all_statistics(), "action", spec.action_width, spec.action);
  spec.relative_dimensions = read_relative_dimensions(preprocessor, postprocessor, spec);
  settle_camera_order(preprocessor, robot, spec.cameras);
  if (may_be_from_0_4(folder, preprocessor)) settle_release(preprocessor, robot, spec);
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

// A second opinion on these could only be wrong.
void refuse_recorded_settings(const RobotFile& robot) {
  for (const char* key : {"state_width", "action_width", "chunk", "statistics", "normalization", "relative_dimensions",
                          "state_in_prompt", "token_limit"}) {
    if (const auto value = robot.find(key)) {
      throw value->unexpected(
          "it only for an openpi checkpoint: this one is LeRobot's, and records it. To take openpi's keys, write a "
          "robot file with only \"cameras\" and \"state_keys\"");
    }
  }
}

}  // namespace

PolicySpec read_lerobot_folder(const fs::path& folder, const std::optional<std::string>& robot_name) {
  if (!fs::exists(folder / "config.json")) {
    throw Error("{} has no config.json; expected a whole LeRobot checkpoint folder", folder.string());
  }
  const Json config = Json::read(folder / "config.json");
  refuse_other_models(config);
  PolicySpec spec{find_weights(folder, config), folder / "tokenizer.model", read_settings(config)};
  const bool pi0 = spec.settings.variant == Variant::pi0;
  const auto executed = config.find("n_action_steps");
  spec.executed_steps = executed ? executed->integer(1, spec.settings.chunk) : spec.settings.chunk;
  if (const auto delay = config.find("rtc_training_max_delay")) spec.trained_delay = delay->integer(0, kMaxChunk);
  if (const auto chunking = config.find("rtc_config")) apply_rtc_config(*chunking, spec);

  RobotFile robot(robot_name, spec.settings.variant);
  refuse_recorded_settings(robot);
  if (is_from_0_3(config)) {
    read_0_3_settings(config, spec);
    read_0_3_processing(config, spec);
  } else {
    read_processors(folder, config, robot, spec);
  }
  if (!pi0) robot.add_defaults(R"({"pad_state_text": false})", "default");
  robot.add_defaults(R"({"truncate_prompts": false, "antialias": false, "border": -1})", "default");
  robot.add_defaults(fmt::format(R"({{"bf16_frequencies": {}}})", is_bfloat16(config)), "config.json's dtype");
  apply_robot_settings(robot, spec);
  return spec;
}

}  // namespace tachy
