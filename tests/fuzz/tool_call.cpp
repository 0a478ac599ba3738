// What a model writes in the brackets of a call. Whatever is accepted has a name, and a JSON object for arguments.
#include <nlohmann/json.hpp>

#include "fuzz/fuzz.h"
#include "io/json.h"
#include "tasks/chat/formats/format.h"

void tachy::fuzz::read(std::string_view input) {
  static const std::array formats{gemma_format(), qwen_format(), llama_format()};
  if (input.empty() || !io::is_utf8(input.substr(1))) return;
  const ChatFormat& format = formats[static_cast<uint8_t>(input[0]) % formats.size()];
  if (const std::optional<ToolCall> call = format.read_call(input.substr(1))) {
    require(!call->name.empty() && nlohmann::json::parse(call->arguments).is_object());
  }
}
