// Gemma 4's notation for tools. It is JSON with sorted, bare keys, and with a control token for the quotation mark.
#pragma once

#include "tasks/chat/formats/format.h"

namespace tachy::gemma {

// Each writes its own brackets.
class ToolWriter {
 public:
  // `null` is how the template's revision spells that value.
  ToolWriter(ChatPrompt& prompt, std::string_view null) : prompt_(prompt), null_(null) {}

  void declaration(const io::Json& function);
  void call(const ToolCall& call);
  void response(std::string_view name, std::string_view content);

 private:
  void string(std::string_view text);
  void value(const io::Json& value, bool quotes_keys);
  void properties(const io::Json& schemas, bool skips_keywords);
  void property(const io::Json& schema);
  void close_with_type(const io::Json& schema);
  void items(const io::Json& schema);

  ChatPrompt& prompt_;
  std::string_view null_;
};

// From "call:NAME{key:value}".
std::optional<ToolCall> read_call(std::string_view text);

}  // namespace tachy::gemma
