#include <fmt/format.h>

#include <cstdlib>
#include <deque>
#include <set>
#include <sstream>
#include <tuple>

#include "cli/commands/commands.h"
#include "core/write_file.h"
#include "engine/sampling.h"
#include "io/image/image.h"
#include "io/tensors/npy.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"

namespace tachy::cli {
namespace {

constexpr auto kImage =
    Option::data("image", "A camera's key, or its last part, and an image file; once for each", "NAME=FILE").repeated();
constexpr auto kState = Option::text("state", "The robot's state, in its own units", "X,Y,...").mandatory();
constexpr auto kPrompt = Option::text("prompt", "The task (default: the robot file's)");
constexpr auto kNoise = Option::data("noise", "The sampler's starting point", "FILE.npy");
constexpr auto kPrevious = Option::data("previous", "The last chunk's unexecuted actions, to continue", "FILE.npy");
constexpr auto kDelay =
    Option::integer("delay", "How many of them are executed meanwhile (default: 0)", 0).needing("previous");
constexpr auto kHorizon =
    Option::integer("horizon", "How many of them steer (default: the policy's)", 0).needing("previous");
constexpr auto kOut = Option::output("out", "Write the actions here instead of printing them", "FILE.npy");

// Also takes a list as Python prints it: "[0.1, 0.2]".
std::vector<float> parse_state(std::string text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<float> state;
  std::istringstream fields(text);
  for (std::string field; std::getline(fields, field, ',');) {
    char* end = nullptr;
    // Through float64, as Python goes: rounding straight to float32 can differ by an ulp.
    state.push_back(static_cast<float>(std::strtod(field.c_str(), &end)));
    if (end == field.c_str() || end[std::strspn(end, " \t\r\n")] != '\0') {
      throw Error("state[{}] is '{}'; expected numbers between commas, as in --state 0.1,-0.2", state.size() - 1,
                  field);
    }
  }
  return state;
}

void run_act(const Invocation& call) {
  const Options& given = call.options;
  const std::optional<std::string> out = given.text(kOut);
  if (out) check_writable(*out);
  const auto model = call.source->open_as<PolicyModel>(given);
  const Processor& processor = model->processor();
  const PolicySpec& spec = model->spec();
  call.reporter.log("using", summary_of(spec));
  const std::optional<std::string> prompt = given.has(kPrompt) ? given.text(kPrompt) : spec.default_prompt;
  if (!prompt) throw Error("--prompt is required, unless a robot file gives a default_prompt");

  Observation observation{.state = parse_state(*given.text(kState)), .prompt = *prompt};
  std::deque<io::Image> images;  // The observation points into them.
  for (const std::string& argument : given.texts(kImage)) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) throw Error("--image {} names no camera; expected --image NAME=FILE", argument);
    const io::Image& image = images.emplace_back(io::read_image(argument.substr(equals + 1)));
    observation.images.emplace_back(argument.substr(0, equals), Frame{image.height, image.width, image.rgb});
  }
  const PolicySettings& settings = spec.settings;
  observation.noise = given.has(kNoise)
                          ? io::read_npy(*given.text(kNoise), settings.chunk, settings.action_width)
                          : seeded_noise(given.integer(kSeed).value_or(0), settings.chunk * settings.action_width);
  if (const auto previous = given.text(kPrevious)) {
    observation.continuation = {io::read_npy(*previous, std::nullopt, spec.action_width),
                                given.integer(kDelay).value_or(0), given.integer(kHorizon)};
  }
  // Loading takes seconds, so find any mistake first.
  std::ignore = processor.prepare(observation);
  std::set<std::string> shown;
  const auto warn = [&](const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      if (shown.insert(warning).second) call.reporter.log("warning", warning);
    }
  };
  warn(processor.warnings(observation));

  Runner runner(call.engine(), call.reporter);
  const Outcome outcome = Policy(*model, runner).answer(observation);
  const std::vector<float>& actions = outcome.actions;
  warn(outcome.warnings());
  warn(processor.limits_reached(actions, observation.state, observation.continuation));
  if (out) return io::write_npy(*out, actions, spec.action_width);
  for (auto row = actions.begin(); row != actions.end(); row += spec.action_width) {
    fmt::print("{:>12.6f}\n", fmt::join(row, row + spec.action_width, " "));
  }
}

}  // namespace

Command act_command() {
  return {policy::kTask.command,
          policy::kTask.summary,
          run_act,
          OptionTable{kImage, kState, kPrompt, kNoise, kSeed, kPrevious, kDelay, kHorizon, kOut} + all_engine_options(),
          {Option::Use::load},
          &policy::kTask};
}

}  // namespace tachy::cli
