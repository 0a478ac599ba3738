#include "tasks/chat/formats/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace tachy {

Conversation read_conversation(const ChatRequest& request) {
  if (request.messages.empty()) throw Error("there are no messages; expected at least one");
  for (size_t i = 0; i < request.messages.size(); ++i) {
    const Message& message = request.messages[i];
    if (std::ranges::count(std::array<std::string_view, 4>{"system", "user", "assistant", "tool"}, message.role) == 0) {
      throw Error("messages[{}] has the role '{:.100}'; expected system, user, assistant or tool", i, message.role);
    }
    if (message.role != "assistant" && !(message.tool_calls.empty() && message.reasoning.empty())) {
      throw Error("messages[{}] has tool calls or reasoning, which only an assistant's message may", i);
    }
    if (!io::is_utf8(message.content)) throw Error("the content of messages[{}] is not UTF-8", i);
  }
  Conversation conversation{.messages = request.messages, .thinking = request.thinking};
  for (const std::string& text : request.tools) {
    const io::Json tool = io::Json::parse(text, fmt::format("tools[{}]", conversation.tools.size()));
    if (const io::Json name = tool["function"]["name"]; name.string().empty()) throw name.unexpected("a name");
    conversation.tools.push_back(tool);
  }
  return conversation;
}

std::string dumps(const io::Json& value, size_t indent, size_t depth) {
  if (value.is_float()) {
    const std::string shortest = fmt::to_string(value.number());
    return shortest.find_first_of(".e") == std::string::npos ? shortest + ".0" : shortest;
  }
  std::vector<std::string> parts;
  if (value.is_list()) {
    for (const io::Json& item : value.items()) parts.push_back(dumps(item, indent, depth + 1));
  } else if (value.is_object()) {
    for (const auto& [key, member] : value.members()) {
      parts.push_back(io::json_string(key) + ": " + dumps(member, indent, depth + 1));
    }
  }
  if (parts.empty()) return value.text();
  const auto line = [&](size_t level) { return indent == 0 ? "" : "\n" + std::string(indent * level, ' '); };
  const std::string between = indent == 0 ? ", " : "," + line(depth + 1);
  const std::string inside = fmt::format("{}{}{}", line(depth + 1), fmt::join(parts, between), line(depth));
  return value.is_list() ? "[" + inside + "]" : "{" + inside + "}";
}

io::Json arguments_of(const ToolCall& call) {
  io::Json arguments = io::Json::parse(call.arguments.empty() ? "{}" : call.arguments,
                                       fmt::format("the text of the arguments of '{:.100}'", call.name));
  if (!arguments.is_object()) throw arguments.unexpected("an object");
  return arguments;
}

std::optional<ToolCall> read_json_call(std::string_view text, const std::string& key) {
  const io::Json call = io::Json::parse(text, "the call");
  if (!call.find_set("name") || !call[key].is_object()) return std::nullopt;
  return ToolCall{.name = call["name"].string(), .arguments = call[key].text()};
}

std::span<const Message>::iterator last_question(std::span<const Message> messages) {
  const auto found = std::ranges::find(messages.rbegin(), messages.rend(), "user", &Message::role);
  return found == messages.rend() ? messages.end() : found.base() - 1;
}

void refuse_tools(const Conversation& conversation) {
  const auto calls = [](const Message& message) { return !message.tool_calls.empty(); };
  if (!conversation.tools.empty() || std::ranges::any_of(conversation.messages, calls)) {
    throw Error("this model's chat template has no tools; leave out the tools and their calls");
  }
}

}  // namespace tachy
