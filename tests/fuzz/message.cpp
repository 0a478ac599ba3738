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
  require(io::printable(input).find('\n') == std::string::npos);
  const wire::Message message(input);
  const Request request(message.fields(), processor.spec());
  std::ignore = processor.warnings(request.observation());
  require(!processor.prepare(request.observation()).frames.empty());
}
