// Llama 3. From 3.1 on, it has a dated system turn, and tools.
#include <fmt/chrono.h>

#include "io/text/spaces.h"
#include "tasks/chat/formats/format.h"

namespace tachy {
namespace {

constexpr auto kEndOfTurn = "<|eot_id|>";

struct Llama {
  bool has_tools = false;
  bool knows_today = false;
};

ChatPrompt& open_turn(ChatPrompt& prompt, std::string_view role) {
  return prompt.markup("<|start_header_id|>").text(role).markup("<|end_header_id|>\n\n");
}

// Writes the system turn and, with tools, the first user's turn, which declares them. Returns the other messages.
std::span<const Message> write_opening(ChatPrompt& prompt, const Conversation& conversation, const Llama& variant) {
  std::span messages = conversation.messages;
  const auto take_content = [&] { return io::trimmed(std::exchange(messages, messages.subspan(1)).front().content); };
  const std::string today =
      variant.knows_today ? fmt::format("{:%d %b %Y}", fmt::localtime(std::time(nullptr))) : "26 Jul 2024";
  open_turn(prompt, "system").text(conversation.tools.empty() ? "" : "Environment: ipython\n");
  prompt.text("Cutting Knowledge Date: December 2023\nToday Date: " + today + "\n\n");
  prompt.text(messages.front().role == "system" ? take_content() : "").markup(kEndOfTurn);
  if (conversation.tools.empty()) return messages;

  if (messages.empty() || messages.front().role != "user") {
    throw Error(
        "Llama 3 declares its tools in the user's first message; expected one before any other but the system's");
  }
  open_turn(prompt, "user")
      .text(
          "Given the following functions, please respond with a JSON for a function call with its proper arguments "
          "that best answers the given prompt.\n\nRespond in the format {\"name\": function name, \"parameters\": "
          "dictionary of argument name and its value}.Do not use variables.\n\n");
  for (const io::Json& tool : conversation.tools) prompt.text(dumps(tool, 4)).text("\n\n");
  prompt.text(take_content()).markup(kEndOfTurn);
  return messages;
}

ChatPrompt write(const Conversation& conversation, const Llama& variant) {
  if (!variant.has_tools) refuse_tools(conversation);
  ChatPrompt prompt;
  prompt.markup("<|begin_of_text|>");
  const std::span messages = variant.has_tools ? write_opening(prompt, conversation, variant) : conversation.messages;
  for (const Message& message : messages) {
    if (message.tool_calls.size() > 1) {
      throw Error("a message has {} tool calls; Llama 3 makes one at a time", message.tool_calls.size());
    }
    if (!message.tool_calls.empty()) {
      const ToolCall& call = message.tool_calls.front();
      open_turn(prompt, "assistant");
      prompt.text(fmt::format(R"({{"name": "{}", "parameters": {}}})", call.name, dumps(arguments_of(call))));
    } else if (message.role == "tool" && variant.has_tools) {
      open_turn(prompt, "ipython").text(io::json_string(message.content));
    } else {
      open_turn(prompt, message.role).text(io::trimmed(message.content));
    }
    prompt.markup(kEndOfTurn);
  }
  return open_turn(prompt, "assistant");
}

}  // namespace

ChatFormat llama_format(std::string_view source) {
  const Llama variant{.has_tools = contains(source, "ipython"), .knows_today = contains(source, "strftime_now")};
  return {.name = "Llama 3",
          .write = [variant](const Conversation& given) { return write(given, variant); },
          .read_call = [](std::string_view text) { return read_json_call(text, "parameters"); },
          .spelling = {R"({"name": ")", R"(", "parameters": )", "}"},
          .turn_ends = {kEndOfTurn, "<|eom_id|>"}};
}

}  // namespace tachy
