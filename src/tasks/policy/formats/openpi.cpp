#include "tasks/policy/formats/openpi.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "engine/model.h"
#include "io/tensors/safetensors.h"
#include "tasks/policy/action_model.h"
#include "tasks/policy/formats/robot_presets.h"
#include "tasks/policy/formats/robot_settings.h"
#include "tasks/policy/formats/training_data.h"

namespace tachy {
namespace {

namespace fs = std::filesystem;
using io::Json;

constexpr auto kStatisticsFile = "norm_stats.json";

// The names of the robots that the folder has statistics for, such as "droid" or "physical-intelligence/libero".
std::set<std::string> list_assets(const fs::path& assets) {
  std::set<std::string> names;
  if (!fs::is_directory(assets)) return names;
  for (const auto& entry : fs::recursive_directory_iterator(assets)) {
    if (entry.path().filename() == kStatisticsFile) names.insert(entry.path().parent_path().lexically_relative(assets));
  }
  return names;
}

fs::path find_statistics(const fs::path& folder, const RobotFile& robot) {
  const fs::path assets = folder / "assets";
  const auto chosen = robot.find("statistics");
  if (chosen && chosen->string().ends_with(".json")) return robot.folder() / chosen->string();
  if (chosen && fs::exists(assets / chosen->string() / kStatisticsFile)) {
    return assets / chosen->string() / kStatisticsFile;
  }
  const std::set<std::string> names = list_assets(assets);
  if (!chosen && names.size() == 1) return assets / *names.begin() / kStatisticsFile;
  const std::string held = names.empty() ? "no statistics" : fmt::format("statistics for {}", fmt::join(names, ", "));
  throw Error("{} has {}{}. In a robot file, set \"statistics\" to {}the path of the {} that training used",
              assets.string(), held, chosen ? ", but " + chosen->text() + " was asked for" : "",
              names.empty() ? "" : "one of these names, or to ", kStatisticsFile);
}

std::vector<double> read_statistic(const Json& row, int64_t width) {
  std::vector<double> values;
  for (const Json& item : row.items()) values.push_back(item.number());
  if (std::ssize(values) < width) throw row.unexpected(fmt::format("at least the robot's {} values", width));
  values.resize(width);
  return values;
}

Normalizer read_openpi_normalizer(const Json& statistics, const Json& mode, int64_t width) {
  if (mode.string() != "QUANTILES" && mode.string() != "MEAN_STD") throw mode.unexpected("QUANTILES or MEAN_STD");
  Normalizer normalizer = *Normalizer::named(mode.string());
  normalizer.arithmetic = Normalizer::Arithmetic::openpi;
  normalizer.epsilon = 1e-6;
  normalizer.first = read_statistic(statistics[normalizer.first_name], width);
  normalizer.second = read_statistic(statistics[normalizer.second_name], width);
  bound_extremes(statistics, normalizer);
  return normalizer;
}

// Statistics may be padded, but padding does not vary. openpi cuts off the rest too, so ones that are named may be
// wider.
void check_varying_width(const Json& statistics, const std::string& key, int64_t width, const RobotFile& robot,
                         PolicySpec& spec) {
  const std::vector<Json> deviations = statistics[key]["std"].items();
  const auto varies = [](const Json& deviation) { return deviation.number() != 0; };
  const int64_t varying = deviations.rend() - std::find_if(deviations.rbegin(), deviations.rend(), varies);
  if (varying <= width) return;
  const std::string fact =
      fmt::format("the statistics of {} vary in {} dimensions, but the robot has {}", key, varying, width);
  if (!robot.find("statistics")) {
    throw Error("{}. Correct the widths in the robot file; or, if training used these, name them as \"statistics\"",
                fact);
  }
  spec.warnings.push_back(fact + "; check that they are this robot's");
}

void read_assets(const fs::path& folder, const RobotFile& robot, PolicySpec& spec) {
  const fs::path file = find_statistics(folder, robot);
  const Json statistics = Json::read(file)["norm_stats"];
  if (!statistics.find("state") || !statistics.find("actions")) {
    const auto members = statistics.members();
    throw Error("{} has statistics named {:.300}; expected state and actions. Rename them as training's transforms did",
                file.string(), fmt::to_string(fmt::join(members | std::views::keys, ", ")));
  }
  spec.state = read_openpi_normalizer(statistics["state"], robot["normalization"], spec.state_width);
  spec.action = read_openpi_normalizer(statistics["actions"], robot["normalization"], spec.action_width);
  check_varying_width(statistics, "state", spec.state_width, robot, spec);
  check_varying_width(statistics, "actions", spec.action_width, robot, spec);
  if (!robot.find("statistics")) spec.choices.push_back(fmt::format("statistics: {} (the only ones)", file.string()));
}

// openpi saves and publishes a run under its configuration's name, which is all that tells offsets from positions.
void check_against_path(const fs::path& folder, const RobotFile& robot, const std::string& policy) {
  if (!robot.is_from_preset("relative_dimensions")) return;
  std::optional<std::string> named;
  // In a converted Orbax checkpoint, `assets` leads back to the run.
  for (const fs::path& part : fs::weakly_canonical(folder / "assets").parent_path()) {
    if (is_preset_for(part.string(), policy)) named = part.string();
  }
  const Json chosen = robot["relative_dimensions"];
  if (!named || RobotFile(named, policy)["relative_dimensions"].text() == chosen.text()) return;
  throw chosen.unexpected(fmt::format(
      "those of {0}, which the checkpoint's path names. Pass --robot {0}; or, if that did not train it, state "
      "\"relative_dimensions\" in a robot file",
      *named));
}

// openpi's converter leaves a config.json; its trainer does not.
void read_horizon(const fs::path& file, RobotFile& robot) {
  const auto horizon = fs::exists(file) ? Json::read(file).find("action_horizon") : std::nullopt;
  if (!horizon) return;
  const int64_t chunk = horizon->integer(1, kMaxChunk);
  robot.add_defaults(fmt::format(R"({{"chunk": {}}})", chunk), file.string());
  if (robot["chunk"].integer(1, kMaxChunk) != chunk) {
    throw robot["chunk"].unexpected(fmt::format("{}, the action_horizon in {}", chunk, file.string()));
  }
}

std::vector<Camera> read_camera_keys(const Json& entries) {
  std::vector<Camera> cameras;
  for (const Json& entry : entries.items()) cameras.push_back({entry["key"].string(), {entry["key"].string()}});
  if (cameras.empty() || std::ssize(cameras) > kMaxCameras) {
    throw entries.unexpected(fmt::format("from 1 to {} cameras", kMaxCameras));
  }
  return cameras;
}

}  // namespace

bool is_openpi_folder(const fs::path& folder) {
  if (!exists(io::find_weights(folder)) || !model_type(folder).empty() || !pipeline_class(folder).empty()) return false;
  const auto is_paligemma = [](const std::string& name) { return name.find("paligemma") != std::string::npos; };
  return exists(folder / "assets") ||
         std::ranges::any_of(io::read_tensor_names(io::find_weights(folder)), is_paligemma);
}

RobotFile read_openpi_robot(const fs::path& folder, const std::optional<std::string>& name, const std::string& policy) {
  if (!name) {
    throw Error(
        "{} has no config.json of LeRobot's, so it is taken for openpi's, which records neither cameras nor how "
        "actions were trained. Pass --robot with a robot file, or with the preset of the training run: {}",
        folder.string(), preset_names());
  }
  RobotFile robot(name, policy);
  if (const auto order = robot.find("camera_order")) throw order->unexpected("it only for a LeRobot checkpoint");
  check_against_path(folder, robot, policy);
  read_horizon(folder / "config.json", robot);
  return robot;
}

void read_openpi_settings(const fs::path& folder, RobotFile& robot, PolicySpec& spec) {
  spec.weights = io::find_weights(folder);
  spec.tokenizer = folder / "tokenizer.model";
  robot.add_defaults(R"({"state_keys": ["observation/state"], "antialias": true, "truncate_prompts": false})",
                     "default");
  spec.cameras = read_camera_keys(robot["cameras"]);
  spec.state_width = robot["state_width"].integer(1, spec.settings.takes_state ? spec.settings.state_width : kMaxWidth);
  spec.action_width = robot["action_width"].integer(1, spec.settings.action_width);
  spec.executed_steps = spec.settings.chunk = robot["chunk"].integer(1, kMaxChunk);
  spec.token_limit = robot["token_limit"].integer(1, kMaxTokens);
  for (const Json& dimension : robot["relative_dimensions"].items()) {
    spec.relative_dimensions.push_back(dimension.integer(0, std::min(spec.state_width, spec.action_width) - 1));
  }
  read_assets(folder, robot, spec);
}

}  // namespace tachy
