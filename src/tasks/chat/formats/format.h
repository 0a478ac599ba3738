// How a family of models spells a reply: its reasoning, its tool calls and its end.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "tasks/chat/chat.h"

namespace tachy {

struct ChatFormat {
  // Two control tokens, or none.
  struct Brackets {
    std::string_view open;
    std::string_view close;
  };

  // What stands in the brackets of a call: these three texts, around the tool's name and its arguments.
  struct Spelling {
    // Gemma's is JSON without spaces, with bare keys, and with unescaped strings between two <|"|> tokens.
    enum class Notation : uint8_t { json, gemma };

    std::string_view before_name;
    std::string_view before_arguments;
    std::string_view after_arguments;
    Notation notation = Notation::json;
  };

  // From what stands in the brackets of a call. Gives nothing or throws if that is malformed. A key that is repeated
  // has its last value, as in Python. It is empty for a model without tools.
  std::function<std::optional<ToolCall>(std::string_view)> read_call;
  Brackets thought;
  std::string_view thought_label;  // Follows the opening bracket.
  Brackets call;                   // Without them, a call is a whole reply that starts with a brace.
  Spelling spelling;
  std::vector<std::string_view> turn_ends;
};

ChatFormat gemma_format();
ChatFormat qwen_format();
ChatFormat llama_format();

}  // namespace tachy
