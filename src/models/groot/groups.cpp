// NVIDIA describes a robot by named groups of values, each with statistics of its own.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "engine/settings.h"
#include "models/groot/folder.h"

namespace tachy::groot {
namespace {

using io::Json;

// An enumeration is saved by its name or by its value, such as "XYZ_ROT6D" or "xyz+rot6d".
std::string name_in(const Json& value) {
  std::string name = value.string();
  for (char& letter : name)
    letter = letter == '+' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return name;
}

std::vector<Interval> read_intervals(const Json& lows, const Json& highs) {
  const std::vector<Json> low = lows.items();
  const std::vector<Json> high = highs.items();
  if (low.empty() || low.size() != high.size())
    throw highs.unexpected("as many values as the lower bounds, and not none");
  std::vector<Interval> intervals(low.size());
  for (size_t i = 0; i < low.size(); ++i) {
    intervals[i] = {static_cast<float>(low[i].number(-1e30, 1e30)), static_cast<float>(high[i].number(-1e30, 1e30))};
  }
  return intervals;
}

// Adds a group to the `normalizer`, which only tells what is usual, and returns its intervals.
std::vector<Interval> add_group(const Json& statistics, bool percentiles, Normalizer& normalizer) {
  const std::vector<Interval> extremes = read_intervals(statistics["min"], statistics["max"]);
  std::vector<Interval> intervals = percentiles ? read_intervals(statistics["q01"], statistics["q99"]) : extremes;
  if (intervals.size() != extremes.size()) throw statistics["q01"].unexpected("as many values as \"min\" has");
  for (size_t i = 0; i < intervals.size(); ++i) {
    normalizer.first.push_back(intervals[i].low);
    normalizer.second.push_back(intervals[i].high);
    normalizer.lowest.push_back(extremes[i].low);
    normalizer.highest.push_back(extremes[i].high);
  }
  return intervals;
}

// They are never percentiles, and each row of a chunk may have its own.
std::vector<Interval> relative_intervals(const Json& statistics, size_t row, size_t width) {
  const auto of_row = [&](const Json& all) {
    const std::vector<Json> rows = all.items();
    if (rows.empty() || !rows.front().is_list()) return all;
    if (row >= rows.size()) throw all.unexpected("a row for each action of a chunk");
    return rows[row];
  };
  std::vector<Interval> intervals = read_intervals(of_row(statistics["min"]), of_row(statistics["max"]));
  if (intervals.size() != width) throw statistics["min"].unexpected(fmt::format("rows of {} values", width));
  return intervals;
}

// The first column and the width of a group, or nothing.
std::optional<std::pair<int64_t, int64_t>> find_group(const std::vector<JointGroup>& groups, const std::string& name) {
  int64_t first = 0;
  for (const JointGroup& group : groups) {
    if (group.name == name) return std::pair(first, group.width);
    first += group.width;
  }
  return std::nullopt;
}

// `group` is the action's latest.
Relative read_relative(const Json& config, const JointGroup& group, const PolicySpec& spec) {
  const bool is_pose = name_in(config["type"]) == "eef";
  if (!is_pose && name_in(config["type"]) != "non_eef") throw config["type"].unexpected("NON_EEF or EEF");
  if (is_pose && (name_in(config["format"]) != "xyz_rot6d" || group.width != kPoseWidth)) {
    throw config["format"].unexpected(fmt::format("XYZ_ROT6D, in a group of {} values", kPoseWidth));
  }
  const std::string key = config.find_set("state_key") ? config["state_key"].string() : group.name;
  const auto anchor = find_group(spec.state_groups, key);
  if (!anchor || anchor->second != group.width) {
    throw config.unexpected(fmt::format("the state to have a group {:.100} of {} values", key, group.width));
  }
  return {std::ssize(spec.action.first) - group.width, group.width, anchor->first, is_pose};
}

}  // namespace

void read_groups(const Json& modalities, const Json& statistics, const Json& switches, Saved& saved) {
  PolicySpec& spec = saved.spec;
  Scaling& scaling = saved.scaling;
  const bool percentiles = flag_or(switches, "use_percentiles", false);
  spec.state = spec.action = *Normalizer::named(percentiles ? "QUANTILES" : "MIN_MAX");
  for (const Json& key : modalities["state"]["modality_keys"].items()) {
    const std::vector<Interval> intervals = add_group(statistics["state"][key.string()], percentiles, spec.state);
    spec.state_groups.push_back({key.string(), std::ssize(intervals)});
    scaling.state.insert(scaling.state.end(), intervals.begin(), intervals.end());
  }

  const Json action = modalities["action"];
  const std::vector<Json> ticks = action["delta_indices"].items();
  if (ticks.empty()) throw action["delta_indices"].unexpected("0, 1, 2 and so on");
  for (int64_t i = 0; i < std::ssize(ticks); ++i) std::ignore = ticks[i].integer(i, i);
  spec.settings.chunk = std::min(spec.settings.chunk, std::ssize(ticks));
  scaling.action.resize(spec.settings.chunk);

  const std::vector<Json> keys = action["modality_keys"].items();
  const bool has_relatives = flag_or(switches, "use_relative_action", false) && action.find("action_configs");
  const std::vector<Json> configs = has_relatives ? action["action_configs"].items() : std::vector<Json>();
  if (has_relatives && configs.size() != keys.size()) throw action["action_configs"].unexpected("one for each key");
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string name = keys[i].string();
    if (find_group(spec.action_groups, name)) throw keys[i].unexpected("each group once");
    std::vector<Interval> intervals = add_group(statistics["action"][name], percentiles, spec.action);
    const JointGroup& group = spec.action_groups.emplace_back(JointGroup{name, std::ssize(intervals)});
    const bool is_relative = has_relatives && name_in(configs[i]["rep"]) == "relative";
    if (is_relative) scaling.relatives.push_back(read_relative(configs[i], group, spec));
    for (size_t row = 0; row < scaling.action.size(); ++row) {
      if (is_relative) intervals = relative_intervals(statistics["relative_action"][name], row, intervals.size());
      scaling.action[row].insert(scaling.action[row].end(), intervals.begin(), intervals.end());
    }
  }
}

void flip_gripper(Saved& saved) {
  std::vector<JointGroup>& groups = saved.spec.action_groups;
  const auto gripper = find_group(groups, "gripper");
  if (!gripper || gripper->second != 1) {
    throw Error(R"({}: LIBERO's actions need a group "gripper" of one value)",
                saved.spec.weights.parent_path().string());
  }
  saved.scaling.libero_gripper = gripper->first;
  std::ranges::find(groups, "gripper", &JointGroup::name)->is_libero_gripper = true;
}

}  // namespace tachy::groot
