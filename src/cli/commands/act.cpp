#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <set>
#include <sstream>
#include <tuple>

#include "cli/commands/commands.h"
#include "core/write_file.h"
#include "engine/sampling.h"
#include "io/image/image.h"
#include "io/tensors/npy.h"
#include "io/text/spaces.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/processing/joints.h"
#include "tasks/policy/processing/processing.h"
#include "tasks/policy/request_keys.h"
#include "tasks/policy/request_state.h"

namespace tachy::cli {
namespace {

constexpr auto kImage =
    Option::data("image", "A camera's key, or its last part, and an image file; once for each", "NAME=FILE").repeated();
constexpr auto kState =
    Option::text("state", "The robot's state, in its own units: in order, or as NAME=X,...", "X,Y,...");
constexpr auto kEnvironment = Option::text("environment", "The environment state, if the policy takes one", "X,Y,...");
constexpr auto kTick =
    Option::integer("tick", "Of the episode, from 0, if the policy depends on its past", 0, INT32_MAX);
constexpr auto kHistory =
    Option::text("history", "An earlier tick's image, state, environment or actions; once for each", "TICK/NAME=VALUE")
        .repeated()
        .needing("tick");
constexpr auto kPrompt = Option::text("prompt", "The task (default: the robot file's)");
constexpr auto kNoise = Option::data("noise", "The sampler's starting point", "FILE.npy");
constexpr auto kPrevious = Option::data("previous", "The last chunk's unexecuted actions, to continue", "FILE.npy");
constexpr auto kDelay =
    Option::integer("delay", "How many of them are executed meanwhile (default: 0)", 0).needing("previous");
constexpr auto kHorizon =
    Option::integer("horizon", "How many of them steer (default: the policy's)", 0).needing("previous");
constexpr auto kOut = Option::output("out", "Write the actions here instead of printing them", "FILE.npy");

// Through float64, as Python goes: rounding straight to float32 can differ by an ulp.
float parse_number(const std::string& text, const std::string& joint) {
  char* end = nullptr;
  const auto value = static_cast<float>(std::strtod(text.c_str(), &end));
  if (end == text.c_str() || !io::trimmed(end).empty()) {
    throw Error("{} is '{}'; expected numbers between commas, as in --state 0.1,-0.2 or --state x=0.1,y=-0.2", joint,
                text);
  }
  return value;
}

// As a request's fields. It also takes a list or a dictionary as Python prints it: "[0.1, 0.2]" or "{'x': 0.1}".
std::vector<Field> parse_state(std::string text, const PolicySpec& spec) {
  const bool is_dictionary = text.starts_with('{') && text.ends_with('}');
  if (is_dictionary || (text.starts_with('[') && text.ends_with(']'))) text = text.substr(1, text.size() - 2);
  std::vector<Field> joints;
  std::vector<float> values;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    const size_t equals = item.rfind(is_dictionary ? ':' : '=');
    if (equals == std::string::npos) {
      values.push_back(parse_number(item, joint_label("state[{}]", values.size(), spec.state_names)));
      continue;
    }
    std::string name(io::trimmed(std::string_view(item).substr(0, equals)));
    if (is_dictionary) std::erase_if(name, [](char letter) { return letter == '"' || letter == '\''; });
    joints.push_back(float_field(name, {}, {parse_number(item.substr(equals + 1), name)}));
  }
  if (joints.empty()) return {float_field(keys::kState, {std::ssize(values)}, values)};
  if (!values.empty()) throw Error("--state names only some of its values; expected all or none");
  if (spec.state_names.empty()) {
    throw Error(R"(--state names its values, but the checkpoint does not; list "state_names" in a robot file)");
  }
  return joints;
}

std::vector<float> parse_environment(const std::string& text) {
  std::vector<float> values;
  std::istringstream items(text.starts_with('[') && text.ends_with(']') ? text.substr(1, text.size() - 2) : text);
  for (std::string item; std::getline(items, item, ',');) {
    values.push_back(parse_number(item, fmt::format("environment[{}]", values.size())));
  }
  return values;
}

// Such as "4/top=frame.png", "4/state=0.1,0.2" or "4/actions=chunk.npy".
void add_to_history(const std::string& argument, const PolicySpec& spec, std::vector<Moment>& history) {
  int64_t tick = 0;
  const auto [slash, failure] = std::from_chars(argument.data(), argument.data() + argument.size(), tick);
  const size_t equals = argument.find('=');
  if (failure != std::errc() || *slash != '/' || equals == std::string::npos) {
    throw Error("--history is {}; expected TICK/NAME=VALUE, such as 4/top=frame.png or 4/state=0.1,0.2", argument);
  }
  const std::string name(slash + 1, &argument[equals]);
  const std::string value = argument.substr(equals + 1);
  const auto found = std::ranges::find(history, tick, &Moment::tick);
  Moment& moment = found != history.end() ? *found : history.emplace_back(Moment{tick});
  if (std::vector<std::string> unread; name == keys::kState) {
    moment.state = read_state(parse_state(value, spec), spec, unread);
  } else if (name == kEnvironment.name) {
    moment.environment = parse_environment(value);
  } else if (name == keys::kActions) {
    moment.actions = io::read_npy(value, spec.settings.chunk, spec.action_width);
  } else {
    moment.images.emplace_back(name, frame_of(io::read_image(value)));
  }
}

Observation read_observation(const Options& given, const PolicySpec& spec, std::vector<std::string>& unread) {
  const std::optional<std::string> prompt = given.has(kPrompt) ? given.text(kPrompt) : spec.default_prompt;
  if (!prompt && spec.has_prompt()) throw Error("--prompt is required, unless a robot file gives a default_prompt");
  Observation observation{.state = read_state(parse_state(given.text(kState).value_or(""), spec), spec, unread),
                          .prompt = prompt.value_or(""),
                          .environment = parse_environment(given.text(kEnvironment).value_or("")),
                          .tick = given.integer(kTick)};
  for (const std::string& argument : given.texts(kImage)) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) throw Error("--image {} names no camera; expected --image NAME=FILE", argument);
    observation.images.emplace_back(argument.substr(0, equals), frame_of(io::read_image(argument.substr(equals + 1))));
  }
  for (const std::string& argument : given.texts(kHistory)) add_to_history(argument, spec, observation.history);
  const PolicySettings& settings = spec.settings;
  observation.noise = given.has(kNoise) && settings.noise_size() > 0
                          ? io::read_npy(*given.text(kNoise), settings.noise_height(), settings.action_width)
                          : seeded_noise(given.integer(kSeed).value_or(0), settings.noise_size());
  if (const auto previous = given.text(kPrevious)) {
    observation.continuation = {io::read_npy(*previous, std::nullopt, spec.action_width),
                                given.integer(kDelay).value_or(0), given.integer(kHorizon)};
  }
  return observation;
}

// The columns' names go to stderr, so that stdout holds only numbers.
void print_actions(const std::vector<float>& actions, const PolicySpec& spec) {
  size_t width = 12;
  for (const std::string& name : spec.action_names) width = std::max(width, name.size());
  if (!spec.action_names.empty()) fmt::print(stderr, "{:>{}}\n", fmt::join(spec.action_names, " "), width);
  for (auto row = actions.begin(); row != actions.end(); row += spec.action_width) {
    fmt::print("{:>{}.6f}\n", fmt::join(row, row + spec.action_width, " "), width);
  }
}

void run_act(const Invocation& call) {
  const Options& given = call.options;
  const std::optional<std::string> out = given.text(kOut);
  if (out) check_writable(*out);
  const auto model = call.source->open_as<PolicyModel>(given);
  const PolicySpec& spec = model->spec();
  if (spec.state_width > 0 && !given.has(kState)) throw Error("--state is required");
  const Processor& processor = model->processor();
  call.reporter.log("using", summary_of(spec));
  std::vector<std::string> unread;
  const Observation observation = read_observation(given, spec, unread);
  // Loading takes seconds, so find any mistake first.
  std::ignore = processor.prepare(observation);
  std::set<std::string> shown;
  const auto warn = [&](const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      if (shown.insert(warning).second) call.reporter.log("warning", warning);
    }
  };
  warn(unread);
  warn(processor.warnings(observation));

  Runner runner(call.engine(), call.reporter);
  const Outcome outcome = Policy(*model, runner).answer(observation);
  const std::vector<float>& actions = outcome.actions;
  warn(outcome.warnings());
  warn(processor.limits_reached(actions, observation.state, observation.continuation));
  if (out) return io::write_npy(*out, actions, spec.action_width);
  print_actions(actions, spec);
}

}  // namespace

Command act_command() {
  return {policy::kTask.command,
          policy::kTask.summary,
          run_act,
          OptionTable{kImage, kState, kEnvironment, kPrompt, kNoise, kSeed, kPrevious, kDelay, kHorizon, kTick,
                      kHistory, kOut} +
              all_engine_options(),
          {Option::Use::load},
          &policy::kTask};
}

}  // namespace tachy::cli
