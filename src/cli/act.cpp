#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <set>
#include <sstream>
#include <tuple>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/error.h"
#include "core/write_file.h"
#include "engine/noise.h"
#include "io/image/image.h"
#include "io/tensors/npy.h"
#include "tasks/policy/metadata.h"
#include "tasks/policy/policy.h"

namespace tachy::cli {
namespace {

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

}  // namespace

void act(const ActArguments& arguments, const EngineOptions& options) {
  if (arguments.out) check_writable(*arguments.out);
  Processor processor = open_policy(arguments.model, arguments.source);
  const PolicySpec spec = processor.spec();
  notify("using", summary_of(spec));

  const std::optional<std::string> prompt = arguments.prompt ? arguments.prompt : spec.default_prompt;
  if (!prompt) throw Error("--prompt is required, unless a robot file gives a default_prompt");
  Observation observation{.state = parse_state(arguments.state), .prompt = *prompt};
  std::deque<io::Image> images;  // The observation points into them.
  for (const std::string& argument : arguments.images) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) throw Error("--image {} names no camera; expected --image NAME=FILE", argument);
    const io::Image& image = images.emplace_back(io::read_image(argument.substr(equals + 1)));
    observation.images.emplace_back(argument.substr(0, equals), Frame{image.height, image.width, image.rgb});
  }
  const pi05::Config& settings = spec.settings;
  observation.noise = arguments.noise ? io::read_npy(*arguments.noise, settings.chunk, settings.action_width)
                                      : seeded_noise(arguments.seed, settings.chunk * settings.action_width);
  if (arguments.previous) {
    observation.continuation = {io::read_npy(*arguments.previous, std::nullopt, spec.action_width), arguments.delay,
                                arguments.horizon};
  }

  // Loading takes seconds, so find any mistake first.
  std::ignore = processor.prepare(observation);
  std::set<std::string> shown;
  const auto warn = [&](const std::vector<std::string>& warnings) {
    for (const std::string& warning : warnings) {
      if (shown.insert(warning).second) notify("warning", warning);
    }
  };
  warn(processor.warnings(observation));

  Policy policy(std::move(processor), options, show_progress);
  const Outcome outcome = policy.answer(observation);
  const std::vector<float>& actions = outcome.actions;
  warn(outcome.warnings());
  warn(policy.processor().limits_reached(actions, observation.state, observation.continuation));
  if (arguments.out) {
    io::write_npy(*arguments.out, actions, spec.action_width);
    return;
  }
  for (auto row = actions.begin(); row != actions.end(); row += spec.action_width) {
    fmt::print("{:>12.6f}\n", fmt::join(row, row + spec.action_width, " "));
  }
}

}  // namespace tachy::cli
