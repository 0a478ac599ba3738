// ChatML, and Qwen3's additions to it.
#include "tasks/chat/formats/format.h"

namespace tachy {
namespace {

constexpr auto kEndOfTurn = "<|im_end|>\n";
constexpr size_t kNowhere = std::string_view::npos;

ChatPrompt& open_turn(ChatPrompt& prompt, std::string_view role) {
  return prompt.markup("<|im_start|>").text(role).text("\n");
}

// The system turn that a template spells out, for conversations that have none.
std::string default_system(std::string_view source) {
  constexpr std::string_view kOpen = "<|im_start|>system\n";
  const size_t start = source.find(kOpen);
  if (start == kNowhere) return "";
  source.remove_prefix(start + kOpen.size());
  const std::string_view text = source.substr(0, source.find("<|im_end|>"));
  return std::string(text.find_first_of("+{}") == kNowhere ? text : "");
}

ChatPrompt write_chatml(const Conversation& conversation, std::string_view system) {
  refuse_tools(conversation);
  ChatPrompt prompt;
  if (!system.empty() && conversation.messages.front().role != "system") {
    open_turn(prompt, "system").text(system).markup(kEndOfTurn);
  }
  for (const Message& message : conversation.messages) {
    open_turn(prompt, message.role).text(message.content).markup(kEndOfTurn);
  }
  return open_turn(prompt, "assistant");
}

struct Qwen {
  bool keeps_thoughts = false;
  bool has_switch = false;  // Whether thinking can be turned off.
  bool always_thinks = false;
};

std::string_view without_first_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string_view without_newlines(std::string_view text) {
  return without_first_newlines(text.substr(0, text.find_last_not_of('\n') + 1));
}

std::string_view after_last(std::string_view text, std::string_view mark) {
  return contains(text, mark) ? text.substr(text.rfind(mark) + mark.size()) : text;
}

void write_tools(ChatPrompt& prompt, const std::vector<io::Json>& tools) {
  prompt.markup(
      "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
      "You are provided with function signatures within <tools></tools> XML tags:\n<tools>");
  for (const io::Json& tool : tools) prompt.text("\n").text(dumps(tool));
  prompt.markup(
      "\n</tools>\n\nFor each function call, return a json object with function name and arguments within "
      "<tool_call></tool_call> XML tags:\n<tool_call>\n"
      "{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call>");
}

// `is_recent`: the user has not spoken since.
void write_assistant(ChatPrompt& prompt, const Message& message, const Qwen& variant, bool is_recent, bool is_last) {
  std::string_view content = message.content;
  std::string_view reasoning = message.reasoning;
  if (variant.keeps_thoughts && reasoning.empty() && contains(content, "</think>")) {
    reasoning = without_newlines(after_last(content.substr(0, content.find("</think>")), "<think>"));
    content = without_first_newlines(after_last(content, "</think>"));
  }
  open_turn(prompt, "assistant");
  if (variant.keeps_thoughts && is_recent && (is_last || !reasoning.empty())) {
    prompt.markup("<think>\n").text(without_newlines(reasoning)).markup("\n</think>\n\n");
    prompt.text(without_first_newlines(content));
  } else {
    prompt.text(content);
  }
  for (std::string_view gap = content.empty() ? "" : "\n"; const ToolCall& call : message.tool_calls) {
    prompt.text(std::exchange(gap, "\n")).markup("<tool_call>\n");
    prompt.text(fmt::format(R"({{"name": "{}", "arguments": {}}})", call.name, dumps(arguments_of(call))));
    prompt.markup("\n</tool_call>");
  }
  prompt.markup(kEndOfTurn);
}

ChatPrompt write_qwen(const Conversation& conversation, const Qwen& variant) {
  ChatPrompt prompt;
  std::span messages = conversation.messages;
  if (!conversation.tools.empty()) {
    open_turn(prompt, "system");
    if (messages.front().role == "system") {
      prompt.text(messages.front().content).text("\n\n");
      messages = messages.subspan(1);
    }
    write_tools(prompt, conversation.tools);
    prompt.markup(kEndOfTurn);
  }
  const auto question = last_question(messages);
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    const bool is_last = message + 1 == messages.end();
    if (message->role == "assistant") {
      write_assistant(prompt, *message, variant, message > question, is_last);
    } else if (message->role == "tool") {  // Results that follow each other share a user's turn.
      if (message == messages.begin() || message[-1].role != "tool") open_turn(prompt, "user");
      prompt.markup("<tool_response>\n").text(message->content).markup("\n</tool_response>");
      prompt.markup(is_last || message[1].role != "tool" ? kEndOfTurn : "\n");
    } else {
      open_turn(prompt, message->role).text(message->content).markup(kEndOfTurn);
    }
  }
  open_turn(prompt, "assistant");
  if (variant.has_switch && !conversation.thinking) prompt.markup("<think>\n\n</think>\n\n");
  if (variant.always_thinks) prompt.markup("<think>\n").opens_thought = true;
  return prompt;
}

}  // namespace

ChatFormat chatml_format(std::string_view source) {
  return {.name = "ChatML",
          .write = [system = default_system(source)](const Conversation& given) { return write_chatml(given, system); },
          .turn_ends = {"<|im_end|>"}};
}

ChatFormat qwen_format(std::string_view source) {
  const bool has_switch = contains(source, "enable_thinking");
  const Qwen variant{.keeps_thoughts = contains(source, "</think>"),
                     .has_switch = has_switch,
                     .always_thinks = !has_switch && contains(source, "assistant\n<think>")};
  return {.name = "Qwen3",
          .write = [variant](const Conversation& given) { return write_qwen(given, variant); },
          .read_call = [](std::string_view text) { return read_json_call(text, "arguments"); },
          .thought = {"<think>", "</think>"},
          .call = {"<tool_call>", "</tool_call>"},
          .spelling = {"\n{\"name\": \"", R"(", "arguments": )", "}\n"},
          .turn_ends = {"<|im_end|>"},
          .controls = {"<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"}};
}

}  // namespace tachy
