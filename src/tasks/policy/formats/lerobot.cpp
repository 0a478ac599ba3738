#include "tasks/policy/formats/lerobot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

#include "engine/settings.h"
#include "io/json.h"
#include "io/tensors/peft.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/formats/joint_names.h"
#include "tasks/policy/formats/lerobot_statistics.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/formats/training_data.h"
#include "tasks/policy/request_keys.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

int64_t read_width(const Json& feature, int64_t highest) {
  const std::vector<Json> shape = feature["shape"].items();
  if (shape.size() != 1) throw feature["shape"].unexpected("one dimension");
  return shape[0].integer(1, highest);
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

// A fine-tune that starts from --policy.path keeps its base model's features, whose sizes say nothing about its own
// frames. A renamed or an untrained camera shows that. So does a shape that is only a model's square.
void read_frame_sizes(const Json& features, PolicySpec& spec) {
  constexpr int64_t kBaseModelsSide = 224;
  const auto is_inherited = [](const Camera& camera) {
    return camera.optional || camera.names != std::vector{camera.key};
  };
  if (std::ranges::any_of(spec.cameras, is_inherited)) return;
  for (Camera& camera : spec.cameras) {
    const auto shape = features[camera.key].find("shape");
    std::vector<int64_t> sides;
    for (const Json& side : shape ? shape->items() : std::vector<Json>())
      sides.push_back(side.integer(0, kMaxFrameSide));
    // LeRobot moves the channels to the front only if the data set labels them.
    if (sides.size() != 3 || sides[0] != 3 || std::min(sides[1], sides[2]) <= 3) continue;
    if (sides[1] == sides[2] && (sides[1] == spec.settings.image_size || sides[1] == kBaseModelsSide)) continue;
    camera.height = sides[1];
    camera.width = sides[2];
  }
}

// With a value of each statistic for each of `width` dimensions.
Normalizer normalizer_of(const LerobotPipeline& preprocessor, const std::string& key, int64_t width) {
  Normalizer normalizer = preprocessor.observation_normalizer(key);
  broadcast(normalizer, width);
  if (normalizer.kind == Normalizer::Kind::identity || std::ssize(normalizer.first) == width) return normalizer;
  throw Error("{}: the statistics of {} have {} values; expected {}. Use the files of one training run",
              preprocessor.file(), key, normalizer.first.size(), width);
}

// A vector among the features, if it is there. Returns its width.
int64_t read_vector(const Json& features, const std::string& key, const LerobotPipeline& preprocessor,
                    Normalizer& normalizer) {
  const auto feature = features.find(key);
  if (!feature) return 0;
  const int64_t width = read_width(*feature, kMaxWidth);
  normalizer = normalizer_of(preprocessor, key, width);
  read_extremes(preprocessor.all_statistics(), key, width, normalizer);
  return width;
}

void read_action_width(const Json& config, PolicySpec& spec) {
  const Json action = config["output_features"]["action"];
  spec.action_width = read_width(action, spec.settings.action_width);
  broadcast(spec.action, spec.action_width);
  if (spec.action.kind != Normalizer::Kind::identity && std::ssize(spec.action.first) != spec.action_width) {
    throw action["shape"].unexpected(fmt::format("[{}], as in the action's statistics", spec.action.first.size()));
  }
}

bool is_lerobots(const fs::path& folder) {
  return fs::exists(folder / "policy_preprocessor.json") ||
         (fs::exists(folder / "config.json") && Json::read(folder / "config.json").find("type"));
}

}  // namespace

std::optional<fs::path> find_lerobot_folder(const fs::path& path) {
  const fs::path raw = path / "pretrained_model";
  const fs::path averaged = path / "pretrained_model_ema";
  for (const fs::path& folder : {path, raw, averaged}) {
    if (!is_lerobots(folder)) continue;
    if (folder == raw && fs::is_directory(averaged)) {
      throw Error(
          "{} holds two policies: {} has the raw weights, and {} their moving average, which training evaluated. Name "
          "the one to run",
          path.string(), raw.string(), averaged.string());
    }
    if (fs::exists(folder / "config.json")) return folder;
    throw Error("{} has no config.json; expected a whole LeRobot checkpoint folder", folder.string());
  }
  return std::nullopt;
}

std::string lerobot_type(const fs::path& path) {
  const std::optional<fs::path> folder = find_lerobot_folder(path);
  return folder ? Json::read(*folder / "config.json")["type"].string() : "";
}

void refuse_unknown_switches(const Json& config, std::initializer_list<std::string_view> known) {
  for (const auto& [key, value] : config.members()) {
    if (key.starts_with("use_") && std::ranges::count(known, key) == 0 && config.find_set(key)) {
      throw value.unexpected("false: tachy does not know this setting. If it only affects training, set it to false");
    }
  }
}

fs::path find_lerobot_weights(const fs::path& folder, const Json& config) {
  const fs::path adapter = folder / io::kAdapterWeights;
  const fs::path whole = io::find_weights(folder);
  if (!fs::exists(adapter) && !fs::exists(whole) && fs::is_directory(folder / "pytorch_model_fsdp_0")) {
    throw Error(
        "{0} has its weights only as DCP shards, in pytorch_model_fsdp_0. Merge them with "
        "`lerobot-convert-dcp --checkpoint_dir={0}`",
        folder.string());
  }
  if (!fs::exists(adapter) && flag_or(config, "use_peft", false)) {
    throw config["use_peft"].unexpected(
        fmt::format("{} beside it; or false, if the adapter is merged into the weights", io::kAdapterWeights));
  }
  if (fs::exists(adapter) && fs::exists(whole) && !flag_or(config, "use_peft", false)) {
    throw Error(
        "{} holds both an adapter and whole weights. Set use_peft in config.json to run the adapter, or move "
        "{} away to run the weights",
        folder.string(), io::kAdapterWeights);
  }
  return fs::exists(adapter) ? adapter : whole;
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

// LeRobot moves the channels to the front only if the data set labels them.
void read_exact_size(const Json& shape, Camera& camera) {
  std::vector<int64_t> sides;
  for (const Json& side : shape.items()) sides.push_back(side.integer(1, kMaxFrameSide));
  if (sides.size() != 3 || (sides[0] != 3 && sides[2] != 3)) throw shape.unexpected("[3, height, width]");
  const size_t first = sides[0] == 3 ? 1 : 0;
  camera.height = sides[first];
  camera.width = sides[first + 1];
}

void read_state_key(const std::optional<Json>& rename_map, PolicySpec& spec) {
  for (const auto& [from, to] : rename_map ? rename_map->members() : std::vector<std::pair<std::string, Json>>()) {
    if (to.string() == "observation.state") spec.state_keys = {from};
  }
}

void read_widths(const Json& config, PolicySpec& spec) {
  const bool reads_state = spec.settings.takes_state || spec.prompt_format != PromptFormat::own;
  if (!reads_state && !config["input_features"].find("observation.state")) return read_action_width(config, spec);
  // A fine-tune's config.json can keep its base model's state width. LeRobot never looks at it: the statistics decide.
  spec.state_width = spec.state.first.size() > 1 ? std::ssize(spec.state.first)
                                                 : read_width(config["input_features"]["observation.state"], kMaxWidth);
  broadcast(spec.state, spec.state_width);
  if (spec.settings.takes_state && spec.state_width > spec.settings.state_width) {
    throw Error("the state has {} values, but max_state_dim in config.json is {}; use the files of one training run",
                spec.state_width, spec.settings.state_width);
  }
  read_action_width(config, spec);
}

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

void read_common_settings(const fs::path& folder, const Json& config, PolicySpec& spec) {
  spec.weights = find_lerobot_weights(folder, config);
  spec.tokenizer = folder / "tokenizer.model";
  const auto executed = config.find("n_action_steps");
  spec.executed_steps = executed ? executed->integer(1, spec.settings.chunk) : spec.settings.chunk;
  if (const auto chunking = config.find("rtc_config"); chunking && spec.settings.continues)
    apply_rtc_config(*chunking, spec);
}

void read_processors(const fs::path& folder, const Json& config, const LerobotPipeline& preprocessor,
                     const RobotFile& robot, PolicySpec& spec) {
  const auto postprocessor = LerobotPipeline::postprocessor(folder);
  const auto max_length = preprocessor.setting("tokenizer_processor", "max_length");
  spec.token_limit = max_length ? max_length->integer(1, kMaxTokens) : 512;
  read_tokenizer_place(folder, preprocessor, spec);

  const auto rename_map = preprocessor.setting("rename_observations_processor", "rename_map");
  spec.cameras = read_cameras(config["input_features"], rename_map);
  for (const Camera& camera : spec.cameras) preprocessor.check_unnormalized(camera.key);

  read_state_key(rename_map, spec);
  spec.state = preprocessor.observation_normalizer("observation.state");
  spec.action = postprocessor.action_normalizer();
  read_widths(config, spec);
  const io::Tensors statistics = preprocessor.all_statistics();
  find_untrained_cameras(statistics, spec.cameras);
  read_frame_sizes(config["input_features"], spec);
  read_action_names(config, spec);
  read_extremes(statistics, "observation.state", spec.state_width, spec.state);
  read_extremes(postprocessor.all_statistics(), "action", spec.action_width, spec.action);
  spec.relative_dimensions = read_relative_dimensions(preprocessor, postprocessor, spec);
  settle_camera_order(preprocessor, robot, spec.cameras);
}

void read_plain_processors(const fs::path& folder, const Json& config, const RobotFile& robot, PolicySpec& spec) {
  if (!fs::exists(folder / "policy_preprocessor.json")) {
    throw Error(
        "{} has no policy_preprocessor.json. Copy the processor files of the training run; or if it is from before "
        "LeRobot 0.4, convert it with `python -m lerobot.processor.migrate_policy_normalization`",
        folder.string());
  }
  constexpr auto kOrder =
      std::to_array<LerobotPipeline::Expected>({{"rename_observations_processor"}, {"normalizer_processor", true}});
  const LerobotPipeline preprocessor(folder / "policy_preprocessor.json", kOrder);
  const LerobotPipeline postprocessor = LerobotPipeline::postprocessor(folder);
  const Json features = config["input_features"];
  const auto rename_map = preprocessor.setting("rename_observations_processor", "rename_map");
  const std::string environment(keys::kEnvironment);
  bool has_cameras = false;
  for (const auto& [key, feature] : features.members()) {
    const std::string type = read_feature_type(feature);
    has_cameras |= type == "VISUAL";
    if ((type == "ENV") != (key == environment) || (key == "observation.state" && type != "STATE")) {
      throw feature["type"].unexpected(fmt::format("ENV for {} alone, and STATE for observation.state", environment));
    }
  }
  if (has_cameras) spec.cameras = read_cameras(features, rename_map);
  for (Camera& camera : spec.cameras) {
    read_exact_size(features[camera.key]["shape"], camera);
    camera.normalizer = normalizer_of(preprocessor, camera.key, 3);
  }
  settle_camera_order(preprocessor, robot, spec.cameras);

  PolicySettings& settings = spec.settings;
  read_state_key(rename_map, spec);
  spec.state_width = settings.state_width = read_vector(features, "observation.state", preprocessor, spec.state);
  settings.environment_width = read_vector(features, environment, preprocessor, spec.environment);
  if (!has_cameras && settings.environment_width == 0) throw features.unexpected("a camera or an environment state");
  spec.action = postprocessor.action_normalizer();
  settings.action_width = read_width(config["output_features"]["action"], kMaxWidth);
  read_action_width(config, spec);
  read_action_names(config, spec);
  read_extremes(postprocessor.all_statistics(), "action", spec.action_width, spec.action);
  spec.relative_dimensions = read_relative_dimensions(preprocessor, postprocessor, spec);

  spec.prompt_format = PromptFormat::none;
  settings.image_size = 0;
  settings.takes_state = spec.state_width > 0;
  settings.needs_every_camera = true;
  settings.continues = false;
}

}  // namespace tachy
