// Gemma 4. A model's turn goes on through its tools' results, until someone else speaks.
#include <algorithm>

#include "io/text/spaces.h"
#include "tasks/chat/formats/format.h"
#include "tasks/chat/formats/gemma_tools.h"

namespace tachy {
namespace {

constexpr auto kEndOfTurn = "<turn|>\n";
constexpr std::string_view kOpenChannel = "<|channel>";
constexpr std::string_view kCloseChannel = "<channel|>";
constexpr auto kOpenThought = "<|channel>thought\n";

struct Gemma {
  bool has_empty_thought = false;  // In place of thinking. The E-models have none.
  bool is_revised = false;         // In July 2026.
};

std::string without_thoughts(std::string_view text) {
  std::string rest;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(kCloseChannel));
    rest += part.substr(0, part.find(kOpenChannel));
    text.remove_prefix(std::min(part.size() + kCloseChannel.size(), text.size()));
  }
  return rest;
}

// Returns the messages that are not in it.
std::span<const Message> write_system_turn(ChatPrompt& prompt, gemma::ToolWriter& tools, const Conversation& given) {
  const bool has_system = given.messages.front().role == "system";
  if (!has_system && !given.thinking && given.tools.empty()) return given.messages;
  prompt.markup("<|turn>system\n").markup(given.thinking ? "<|think|>\n" : "");
  if (has_system) prompt.text(io::trimmed(given.messages.front().content));
  for (const io::Json& tool : given.tools) tools.declaration(tool["function"]);
  prompt.markup(kEndOfTurn);
  return given.messages.subspan(has_system ? 1 : 0);
}

void write_calls(gemma::ToolWriter& tools, const std::vector<ToolCall>& calls, std::span<const Message> results) {
  for (const ToolCall& call : calls) tools.call(call);
  for (const Message& result : results) {
    const auto call = std::ranges::find(calls.rbegin(), calls.rend(), result.tool_call_id, &ToolCall::id);
    tools.response(call != calls.rend() ? call->name : result.name.empty() ? "unknown" : result.name, result.content);
  }
}

ChatPrompt write(const Conversation& conversation, const Gemma& variant) {
  ChatPrompt prompt;
  gemma::ToolWriter tools(prompt, variant.is_revised ? "null" : "None");
  const std::span messages = write_system_turn(prompt.markup("<bos>"), tools, conversation);
  const auto question = last_question(messages);
  const auto is_result = [](const Message& message) { return message.role == "tool"; };

  bool is_models_turn = false;
  bool has_calls = false;
  bool has_results = false;
  for (auto next = messages.begin(); next != messages.end();) {
    const auto message = next++;
    if (is_result(*message)) throw Error("a tool's message must follow the assistant's message that calls the tool");
    const bool is_model = message->role == "assistant";
    has_calls = !message->tool_calls.empty();
    if (has_calls) next = std::find_if_not(next, messages.end(), is_result);
    has_results = next != message + 1;

    if (!(is_model && is_models_turn)) prompt.markup("<|turn>").text(is_model ? "model" : message->role).text("\n");
    is_models_turn = is_model;
    const bool is_recent = question == messages.end() || message > question;
    if (!message->reasoning.empty() && is_recent && (has_calls || variant.is_revised)) {
      prompt.markup(kOpenThought).text(message->reasoning).text("\n").markup(kCloseChannel);
    }
    write_calls(tools, message->tool_calls, {message + 1, next});
    const std::string content(io::trimmed(is_model ? without_thoughts(message->content) : message->content));
    prompt.text(content);

    const bool awaits_answer = has_results && content.empty();
    const bool goes_on =
        variant.is_revised && next != messages.end() ? is_model && next->role == "assistant" : awaits_answer;
    prompt.markup(has_calls && !has_results ? "<|tool_response>" : goes_on ? "" : kEndOfTurn);
  }

  if (!has_calls) {
    prompt.markup("<|turn>model\n");
    if (variant.has_empty_thought && !conversation.thinking) prompt.markup(kOpenThought).markup(kCloseChannel);
  } else if (has_results && conversation.thinking && variant.is_revised) {
    prompt.markup(kOpenThought).opens_thought = true;
  }
  return prompt;
}

}  // namespace

ChatFormat gemma_format(std::string_view source) {
  const Gemma variant{.has_empty_thought = contains(source, "<|channel>thought\n<channel|>"),
                      .is_revised = contains(source, "continues_into_next")};
  return {.name = "Gemma 4",
          .write = [variant](const Conversation& given) { return write(given, variant); },
          .read_call = gemma::read_call,
          .thought = {kOpenChannel, kCloseChannel},
          .thought_label = "thought\n",
          .call = {"<|tool_call>", "<tool_call|>"},
          .spelling = {.before_name = "call:", .notation = ChatFormat::Spelling::Notation::gemma},
          .turn_ends = {"<turn|>", "<|tool_response>"},
          .controls = {"<|turn>", "<turn|>", "<|think|>", kOpenChannel, kCloseChannel, "<|tool>", "<tool|>",
                       "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", R"(<|"|>)"}};
}

}  // namespace tachy
