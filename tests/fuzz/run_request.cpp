// A JSON body of /v1/run, all the way to the values that a model reads, and back into a reply.
#include <nlohmann/json.hpp>

#include "fuzz/fuzz.h"
#include "registry/registry.h"
#include "serve/transport/bodies.h"
#include "tasks/segment/segmenter.h"

void tachy::fuzz::read(std::string_view input) {
  const std::string packed = serve::json_to_msgpack(input);
  require(!nlohmann::json::from_msgpack(packed, /*strict=*/true, /*allow_exceptions=*/false).is_discarded());
  for (const Family* family : families()) {
    const OptionTable table = family->options_to(Option::Use::request);
    try {
      const wire::Message message(packed, table);
      require(nlohmann::json::accept(serve::reply_body(serve::Encoding::json_lists, message, {}, {"a warning"}, {})));
      for (const Field& field : message.fields()) require(!std::holds_alternative<File>(field.value));
      const Options options(table, message.fields(), family->task.noun);
      if (&family->task == &segment::kTask) segment::read_prompts(options, 640, 480);
      for (const Option& option : table) {
        if (option.kind == Option::Kind::text) std::ignore = options.text(option);
        if (option.kind == Option::Kind::flag) std::ignore = options.flag(option);
        if (option.kind == Option::Kind::data && options.has(option)) image_of(*options.find(option));
      }
    } catch (const Error& error) {
      require(nlohmann::json::accept(serve::error_body({400, error.what()})));
    }
  }
}
