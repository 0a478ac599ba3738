// A client's bytes, all the way to the model's inputs: msgpack, arrays, images, prompts.
#include "engine/request/message.h"

#include "fuzz/fuzz.h"
#include "io/text/printable.h"
#include "registry/registry.h"
#include "tasks/policy/policy.h"
#include "tasks/policy/request.h"

void tachy::fuzz::read(std::string_view input) {
  static const Processor processor = [] {
    Options options;
    options.parse(policy::kRobot, (workspace() / "named.json").string(), "robot");
    return find_source(workspace() / "checkpoints/lerobot").open_as<PolicyModel>(options)->processor();
  }();
  static const Processor remembering = [] {
    PolicySpec spec = processor.spec();
    spec.settings.frame_ages = {2, 0};
    spec.settings.state_ages = {1, 0};
    spec.settings.environment_width = 1;
    spec.ensemble_coefficient = 0.1;
    return Processor(spec, std::nullopt);
  }();
  require(io::printable(input).find('\n') == std::string::npos);
  const wire::Message message(input);
  const Processor& chosen = keys::find(message.fields(), keys::kTick) != nullptr ? remembering : processor;
  const Request request(message.fields(), chosen.spec());
  std::ignore = chosen.warnings(request.observation());
  require(!chosen.prepare(request.observation()).frames.empty());
}
