#include "tasks/policy/formats/joint_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/text/printable.h"
#include "tasks/policy/request_keys.h"

namespace tachy {
namespace {

using io::Json;

constexpr size_t kMaxNameBytes = 200;

bool is_new_name(const Json& item, const std::vector<std::string>& names) {
  if (!item.is_string()) return false;
  const std::string name = item.string();
  return !name.empty() && name.size() <= kMaxNameBytes && io::printable(name) == name &&
         std::ranges::none_of(names, [&](const std::string& other) { return keys::same(name, other); });
}

std::vector<std::string> read_joint_names(const Json& list, int64_t width) {
  const std::vector<Json> items = list.items();
  if (std::ssize(items) != width) throw list.unexpected(fmt::format("{} names, in training's order", width));
  std::vector<std::string> names;
  for (const Json& item : items) {
    if (!is_new_name(item, names)) throw item.unexpected(fmt::format("a new name, of 1 to {} bytes", kMaxNameBytes));
    if (std::ranges::count(keys::kAll, item.string()) > 0) throw item.unexpected("a name that is no key of a request");
    names.push_back(item.string());
  }
  return names;
}

// Whether a robot that takes this action also reports it: a motor's position, or a mobile base's speed. Other actions,
// such as a joint's speed or a gripper's offsets in space, say nothing about the state, even if it is as wide.
bool is_reported(const std::string& name) {
  return name.ends_with(".pos") || name == "x.vel" || name == "y.vel" || name == "theta.vel";
}

}  // namespace

void read_action_names(const Json& config, PolicySpec& spec) {
  // LeRobot copies whatever the data set has, and some have a single name for the whole vector.
  const auto list = config.find("action_feature_names");
  if (!list || !list->is_list() || std::ssize(list->items()) != spec.action_width) return;
  std::vector<std::string> names;
  for (const Json& item : list->items()) {
    if (!is_new_name(item, names)) return;
    names.push_back(item.string());
  }
  spec.action_names = std::move(names);
}

void settle_joint_names(const RobotFile& robot, PolicySpec& spec) {
  if (const auto list = robot.find("action_names")) {
    std::vector<std::string> names = read_joint_names(*list, spec.action_width);
    if (!spec.action_names.empty() && names != spec.action_names) {
      throw list->unexpected(
          fmt::format("those of action_feature_names in config.json: {}", fmt::join(spec.action_names, ", ")));
    }
    spec.action_names = std::move(names);
  }
  const std::vector<std::string>& actions = spec.action_names;
  if (const auto list = robot.find("state_names")) {
    spec.state_names = read_joint_names(*list, spec.state_width);
    // LeRobot refuses this too. It is the robot's order, typed where training's was meant.
    if (spec.state_names != actions && std::ranges::is_permutation(spec.state_names, actions)) {
      throw list->unexpected(fmt::format("training's order, which the actions have: {}", fmt::join(actions, ", ")));
    }
  } else if (!actions.empty() && std::ssize(actions) == spec.state_width && std::ranges::all_of(actions, is_reported) &&
             actions.front().ends_with(".pos")) {
    spec.state_names = actions;
    spec.choices.emplace_back("state_names: those of the actions (as in lerobot-rollout)");
  }
}

}  // namespace tachy
