// A client's bytes, all the way to the model's inputs: msgpack, arrays, images, prompts.
#include "engine/message.h"

#include "fuzz/fuzz.h"
#include "io/text/printable.h"
#include "runtime/source.h"

void tachy::fuzz::read(std::string_view input) {
  static const Processor processor = open_policy(workspace() / "checkpoints/lerobot", {});
  require(io::printable(input).find('\n') == std::string::npos);
  const serve::Message message(input);
  const Request request(message.fields(), processor.spec());
  std::ignore = processor.warnings(request.observation());
  require(!processor.prepare(request.observation()).frames.empty());
}
