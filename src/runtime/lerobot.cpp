#include "runtime/lerobot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "io/json.h"
#include "io/peft.h"
#include "runtime/action_model.h"
#include "runtime/lerobot_pipeline.h"
#include "runtime/lerobot_statistics.h"
#include "runtime/robot_settings.h"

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
}

fs::path find_weights(const fs::path& folder, const Json& config) {
  const fs::path adapter = folder / io::kAdapterWeights;
  const fs::path whole = io::find_weights(folder);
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

// Training lists the cameras in one order in both files. A tool that sorts config.json's keys changes the actions.
bool lists_in_order(const Json& features, const std::vector<Camera>& cameras) {
  std::vector<ptrdiff_t> places;
  for (const auto& [key, feature] : features.members()) {
    const auto camera = std::ranges::find(cameras, key, &Camera::key);
    if (camera != cameras.end()) places.push_back(camera - cameras.begin());
  }
  return std::ranges::is_sorted(places);
}

std::vector<std::string> lowercase_strings(const std::optional<Json>& list) {
  std::vector<std::string> strings;
  for (const Json& item : list ? list->items() : std::vector<Json>()) {
    std::string& text = strings.emplace_back(item.string());
    std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  }
  return strings;
}

std::vector<size_t> read_relative_dimensions(const LerobotPipeline& preprocessor, const LerobotPipeline& postprocessor,
                                             const PolicySpec& spec) {
  const bool relative = preprocessor.enabled("relative_actions_processor");
  if (relative != postprocessor.enabled("absolute_actions_processor")) {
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
  spec.state_width = spec.state.kind == Normalizer::Kind::identity
                         ? read_width(config["input_features"]["observation.state"], kMaxWidth)
                         : std::ssize(spec.state.first);
  if (spec.settings.variant == Variant::pi0 && spec.state_width > spec.settings.state_width) {
    throw Error("the state has {} values, but max_state_dim in config.json is {}; use the files of one training run",
                spec.state_width, spec.settings.state_width);
  }
  const Json action = config["output_features"]["action"];
  spec.action_width = read_width(action, spec.settings.action_width);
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
void read_processors(const fs::path& folder, const Json& config, const RobotFile& robot, PolicySpec& spec) {
  const auto preprocessor = LerobotPipeline::preprocessor(folder, spec.settings.variant);
  const auto postprocessor = LerobotPipeline::postprocessor(folder);
  const auto max_length = preprocessor.setting("tokenizer_processor", "max_length");
  spec.token_limit = max_length ? max_length->integer(1, kMaxTokens) : 512;
  read_tokenizer_place(folder, preprocessor, spec);

  const auto rename_map = preprocessor.setting("rename_observations_processor", "rename_map");
  spec.cameras = read_cameras(config["input_features"], rename_map);
  for (const Camera& camera : spec.cameras) preprocessor.check_unnormalized(camera.key);
  const auto features = preprocessor.setting("normalizer_processor", "features");
  if (features && !lists_in_order(*features, spec.cameras)) {
    spec.warnings.push_back(
        fmt::format("config.json and {} list the cameras in different orders. The model takes config.json's; if its "
                    "keys were sorted, restore the order of the training run",
                    preprocessor.file()));
  }
  // Every release from 0.5.1 on saves this step, enabled or not.
  if (!preprocessor.has("relative_actions_processor") && !robot.find("border")) {
    spec.warnings.push_back(fmt::format(
        "{} is from before LeRobot 0.5.1. If 0.4 trained the policy, it needs a robot file with \"border\": -3{}; "
        "if not, \"border\": -1 ends this warning",
        preprocessor.file(), spec.settings.variant == Variant::pi05 ? " and \"pad_state_text\": true" : ""));
  }

  for (const auto& [from, to] : rename_map ? rename_map->members() : std::vector<std::pair<std::string, Json>>()) {
    if (to.string() == "observation.state") spec.state_keys = {from};
  }
  spec.state = preprocessor.observation_normalizer("observation.state");
  spec.action = postprocessor.action_normalizer();
  read_widths(config, spec);
  spec.relative_dimensions = read_relative_dimensions(preprocessor, postprocessor, spec);
}

// Release 0.3 has no processors: the modes are in config.json, and the statistics among the weights.
void read_0_3_processing(const Json& config, PolicySpec& spec) {
  spec.token_limit = config["tokenizer_max_length"].integer(1, kMaxTokens);
  spec.cameras = read_cameras(config["input_features"], std::nullopt);
  const Json modes = config["normalization_mapping"];
  check_image_mode(mode_of(modes, "VISUAL"));
  const auto read_normalizer = [&](const std::string& type, const std::string& prefix) {
    Normalizer normalizer = read_mode(mode_of(modes, type));
    normalizer.arithmetic = Normalizer::Arithmetic::lerobot_0_3;
    if (normalizer.kind != Normalizer::Kind::identity) read_statistics(spec.weights, prefix, normalizer);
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
  spec.prompt_format = pi0 ? PromptFormat::raw_task : PromptFormat::task_and_state;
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
  robot.add_defaults(R"({"truncate_prompts": false, "antialias": false, "border": -1, "bf16_frequencies": false})",
                     "default");
  apply_robot_settings(robot, spec);
  return spec;
}

}  // namespace tachy
