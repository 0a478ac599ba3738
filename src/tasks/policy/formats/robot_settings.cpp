#include "tasks/policy/formats/robot_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "tasks/policy/formats/joint_names.h"
#include "tasks/policy/processing/aloha.h"
#include "tasks/policy/processing/cameras.h"
#include "tasks/policy/processing/joints.h"

namespace tachy {
namespace {

using io::Json;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// `names` are the enumeration's, in its order.
template <class Enumeration>
Enumeration read_choice(const Json& value, std::span<const std::string_view> names) {
  return static_cast<Enumeration>(value.choice({names.begin(), names.end()}));
}

std::vector<std::string> read_names(const Json& list, size_t fewest) {
  std::vector<std::string> names;
  for (const Json& item : list.items()) {
    if (item.string().empty() || std::ranges::count(names, item.string()) > 0) throw item.unexpected("a new name");
    names.push_back(item.string());
  }
  if (names.size() < fewest) throw list.unexpected("at least one name");
  return names;
}

Camera& find_camera(const Json& key, std::vector<Camera>& cameras) {
  const auto exact = std::ranges::find(cameras, key.string(), &Camera::key);
  if (exact != cameras.end()) return *exact;
  const auto matches = [&](const Camera& camera) { return is_short_for(key.string(), camera.key); };
  if (std::ranges::count_if(cameras, matches) == 1) return *std::ranges::find_if(cameras, matches);
  std::vector<std::string> keys(cameras.size());
  std::ranges::transform(cameras, keys.begin(), &Camera::key);
  throw key.unexpected(fmt::format("one of the checkpoint's cameras: {}", fmt::join(keys, ", ")));
}

void apply_cameras(const RobotFile& robot, PolicySpec& spec) {
  const auto entries = robot.find("cameras");
  std::set<const Camera*> listed;
  for (const Json& entry : entries ? entries->items() : std::vector<Json>()) {
    entry.allow_only({"key", "names", "presence", "bgr", "width", "height"});
    Camera& camera = find_camera(entry["key"], spec.cameras);
    if (!listed.insert(&camera).second) throw entry["key"].unexpected("each camera once");
    if (const auto names = entry.find("names")) camera.names = read_names(*names, 1);
    if (const auto bgr = entry.find("bgr")) camera.bgr = bgr->boolean();
    if (entry.find("width") || entry.find("height")) {
      camera.width = entry["width"].integer(1, kMaxFrameSide);
      camera.height = entry["height"].integer(1, kMaxFrameSide);
    }
    if (const auto presence = entry.find("presence")) {
      enum class Presence : uint8_t { expected, optional, required };  // The first means the same as the last.
      constexpr std::array<std::string_view, 3> kPresences{"expected", "optional", "required"};
      camera.optional = read_choice<Presence>(*presence, kPresences) == Presence::optional;
      if (camera.optional && spec.settings.needs_every_camera) {
        throw presence->unexpected(fmt::format("\"required\": {} needs every camera", spec.title));
      }
    }
  }
  const auto ignored = robot.find("ignored_cameras");
  if (ignored) spec.ignored_cameras = read_names(*ignored, 0);

  std::set<std::string> taken;
  for (const Camera& camera : spec.cameras) {
    for (const std::string& name : camera.names) {
      if (!taken.insert(name).second) throw robot["cameras"].unexpected("one camera to be called " + name);
      if (std::ranges::count(spec.ignored_cameras, name) > 0) throw ignored->unexpected("it not to hold " + name);
    }
  }
}

// A list by position, or an object by name. A null or an absent name stands for `none`.
std::vector<float> read_limit(const std::optional<Json>& given, const PolicySpec& spec, float none) {
  if (!given) return {};
  const auto read = [&](const Json& item) { return item.is_null() ? none : static_cast<float>(item.number()); };
  const std::vector<std::string>& names = spec.action_names;
  std::vector<float> values;
  if (given->is_object()) {
    if (names.empty())
      throw given->unexpected(R"(a list: the checkpoint does not name its actions, nor does "action_names")");
    given->allow_only({names.begin(), names.end()});
    for (const std::string& name : names) values.push_back(given->find(name) ? read((*given)[name]) : none);
  } else {
    std::ranges::transform(given->items(), std::back_inserter(values), read);
  }
  const auto usable = [&](float value) { return std::isfinite(value) || value == none; };
  if (std::ssize(values) != spec.action_width || !std::ranges::all_of(values, usable)) {
    throw given->unexpected(fmt::format("a number or null for each of the action's {} dimensions", spec.action_width));
  }
  return values;
}

// The first step of action[i] is measured from state[i].
void check_steps(const Json& given, const std::vector<float>& steps, const PolicySpec& spec) {
  if (std::ranges::any_of(steps, [](float step) { return step <= 0; })) throw given.unexpected("positive steps");
  if (spec.state_width < spec.action_width) {
    throw given.unexpected("none: the first step starts from the state, which is narrower than an action");
  }
  const std::vector<std::string>& state = spec.state_names;
  for (size_t i = 0; i < spec.action_names.size(); ++i) {
    const auto own = std::ranges::find(state, spec.action_names[i]);
    if (std::isinf(steps[i]) || own == state.end() || *own == state[i]) continue;
    throw given.unexpected(
        fmt::format("none for {}: its first step would start from {}", *own, joint_label("state[{}]", i, state)));
  }
}

ActionLimits read_limits(const Json& given, const PolicySpec& spec) {
  given.allow_only({"lowest", "highest", "step"});
  ActionLimits limits{read_limit(given.find("lowest"), spec, -kInfinity),
                      read_limit(given.find("highest"), spec, kInfinity),
                      read_limit(given.find("step"), spec, kInfinity)};
  for (size_t i = 0; i < std::min(limits.lowest.size(), limits.highest.size()); ++i) {
    if (limits.lowest[i] <= limits.highest[i]) continue;
    const Json lowest = given["lowest"];
    throw(lowest.is_object() ? lowest[spec.action_names[i]] : lowest.items()[i]).unexpected("at most the highest");
  }
  if (!limits.step.empty()) check_steps(given["step"], limits.step, spec);
  return limits;
}

void refuse_unused_settings(const RobotFile& robot, const PolicySpec& spec,
                            std::initializer_list<std::string_view> honoured) {
  std::vector<std::string> unused{"aloha",         "antialias",       "border", "pad_state_text", "bf16_frequencies",
                                  "black_cameras", "action_tokenizer"};
  std::erase_if(unused, [&](const std::string& key) { return std::ranges::count(honoured, key) > 0; });
  if (!spec.has_prompt()) unused.emplace_back("truncate_prompts");
  if (spec.settings.steps == 0) unused.emplace_back("denoising_steps");
  if (!spec.settings.continues) unused.emplace_back("rtc_config");
  if (spec.ensemble_coefficient) unused.emplace_back("executed_steps");
  for (const std::string& key : unused) {
    if (const auto value = robot.find(key)) {
      throw value->unexpected(fmt::format("it to be left out: it means nothing to this {}", spec.title));
    }
  }
}

void apply_switches(const RobotFile& robot, PolicySpec& spec) {
  for (const auto& [key, target] : {std::pair{"aloha", &spec.aloha},
                                    {"antialias", &spec.antialias},
                                    {"pad_state_text", &spec.pad_state_text},
                                    {"truncate_prompts", &spec.truncate_prompts}}) {
    if (const auto value = robot.find(key)) *target = value->boolean();
  }
  if (spec.aloha && (spec.state_width != aloha::kWidth || spec.action_width != aloha::kWidth)) {
    throw robot["aloha"].unexpected(fmt::format("false: an ALOHA's state and actions have {} values", aloha::kWidth));
  }
  if (spec.pad_state_text && spec.prompt_format != PromptFormat::task_and_state) {
    throw robot["pad_state_text"].unexpected("false: this policy's prompt holds no state");
  }
  if (const auto border = robot.find("border")) {
    if (border->number() != -1 && border->number() != -3) throw border->unexpected("-1 or -3");
    if (border->number() != -1 && spec.antialias) throw border->unexpected("-1: antialiased frames are padded black");
    spec.settings.border = static_cast<float>(border->number());
  }
}

}  // namespace

void apply_rtc_config(const Json& config, PolicySpec& spec) {
  using Settings = ChunkingSettings;
  Settings& chunking = spec.chunking;
  if (const auto mode = config.find("mode")) {
    chunking.mode = read_choice<Settings::Mode>(*mode, kChunkingModes);
    if (chunking.mode == Settings::Mode::trained && spec.trained_delay == 0) {
      throw mode->unexpected("\"guided\": the policy was not trained with an rtc_training_max_delay");
    }
  }
  if (const auto schedule = config.find("prefix_attention_schedule")) {
    chunking.schedule = read_choice<Settings::Schedule>(*schedule, kLerobotSchedules);
  }
  if (const auto horizon = config.find("execution_horizon")) chunking.horizon = horizon->integer(0, kMaxChunk);
  if (const auto weight = config.find("max_guidance_weight")) {
    if (weight->number() <= 0 || weight->number() > 1e6) throw weight->unexpected("a number above 0, up to 1e6");
    chunking.max_guidance = static_cast<float>(weight->number());
  }
}

void apply_robot_settings(const RobotFile& robot, PolicySpec& spec, std::initializer_list<std::string_view> honoured) {
  refuse_unused_settings(robot, spec, honoured);
  apply_cameras(robot, spec);
  apply_switches(robot, spec);
  settle_joint_names(robot, spec);
  if (const auto keys = robot.find("state_keys")) spec.state_keys = read_names(*keys, 1);
  if (const auto keys = robot.find("ignored_keys")) spec.ignored_keys = read_names(*keys, 0);
  if (const auto risks = robot.find("allow")) {
    for (const Json& risk : risks->items()) spec.allowed.insert(read_choice<Risk>(risk, kRiskNames));
  }
  if (const auto steps = robot.find("executed_steps")) spec.executed_steps = steps->integer(1, spec.settings.chunk);
  if (const auto steps = robot.find("denoising_steps")) spec.settings.steps = steps->integer(1, kMaxSteps);
  if (const auto prompt = robot.find("default_prompt")) spec.default_prompt = prompt->string();
  if (const auto limits = robot.find("limits")) spec.limits = read_limits(*limits, spec);
  if (const auto config = robot.find("rtc_config")) {
    config->allow_only({"mode", "prefix_attention_schedule", "execution_horizon", "max_guidance_weight"});
    apply_rtc_config(*config, spec);
  }
  if (const auto metadata = robot.find("metadata")) {
    spec.metadata = metadata->text();
    if (!spec.metadata.starts_with('{')) throw metadata->unexpected("an object");
  }
  const std::vector<std::string> choices = robot.choices();
  spec.choices.insert(spec.choices.begin(), choices.begin(), choices.end());
}

}  // namespace tachy
