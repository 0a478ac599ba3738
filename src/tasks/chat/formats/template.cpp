#include "tasks/chat/formats/template.h"

#include <algorithm>
#include <array>

#include "io/json.h"

namespace tachy {
namespace {

namespace jinja = io::jinja;
using Passages = std::vector<io::Tokenizer::Passage>;

bool has_text(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

void check_messages(std::span<const Message> messages) {
  if (messages.empty()) throw Error("there are no messages; expected at least one");
  for (size_t i = 0; i < messages.size(); ++i) {
    const Message& message = messages[i];
    if (std::ranges::count(std::array<std::string_view, 4>{"system", "user", "assistant", "tool"}, message.role) == 0) {
      throw Error("messages[{}] has the role '{:.100}'; expected system, user, assistant or tool", i, message.role);
    }
    if (message.role != "assistant" && !(message.tool_calls.empty() && message.reasoning.empty())) {
      throw Error("messages[{}] has tool calls or reasoning, which only an assistant's message may", i);
    }
    if (!io::is_utf8(message.content)) throw Error("the content of messages[{}] is not UTF-8", i);
  }
}

void add_text(jinja::Members& members, std::string_view key, std::string_view text) {
  if (!text.empty()) members.emplace_back(jinja::plain(key), jinja::plain(text));
}

// Templates take the arguments as a dict, where OpenAI has its text.
jinja::Value value_of(const ToolCall& call) {
  const io::Json arguments = io::Json::parse(call.arguments.empty() ? "{}" : call.arguments,
                                             fmt::format("the text of the arguments of '{:.100}'", call.name));
  if (!arguments.is_object()) throw arguments.unexpected("an object");
  const jinja::Members function{{jinja::plain("name"), jinja::plain(call.name)},
                                {jinja::plain("arguments"), jinja::Value::from_json(arguments)}};
  jinja::Members members;
  add_text(members, "id", call.id);
  add_text(members, "type", "function");
  members.emplace_back(jinja::plain("function"), jinja::Value::dict(function));
  return jinja::Value::dict(std::move(members));
}

jinja::Value value_of(const Message& message) {
  jinja::Members members = io::chat_message(message.role, message.content);
  add_text(members, "name", message.name);
  add_text(members, "tool_call_id", message.tool_call_id);
  // transformers gives the reasoning both names.
  for (const char* key : {"reasoning_content", "thinking"}) add_text(members, key, message.reasoning);
  jinja::Items calls;
  for (const ToolCall& call : message.tool_calls) calls.push_back(value_of(call));
  if (!calls.empty()) members.emplace_back(jinja::plain("tool_calls"), jinja::Value::list(std::move(calls)));
  return jinja::Value::dict(std::move(members));
}

Passages apply_to(const io::ChatTemplate& chat, const ChatRequest& request) {
  jinja::Items messages;
  for (const Message& message : request.messages) messages.push_back(value_of(message));
  jinja::Items tools;
  for (const std::string& text : request.tools) {
    const io::Json tool = io::Json::parse(text, fmt::format("tools[{}]", tools.size()));
    if (const io::Json name = tool["function"]["name"]; name.string().empty()) throw name.unexpected("a name");
    tools.push_back(jinja::Value::from_json(tool));
  }
  jinja::Variables variables{{"enable_thinking", request.thinking}};
  if (!tools.empty()) variables["tools"] = jinja::Value::list(std::move(tools));
  return chat.apply(std::move(messages), std::move(variables));
}

// What the template makes of a tool that is declared, and another that is called. Empty if it refuses them.
std::string sample_with_tools(const io::ChatTemplate& chat) try {
  const ChatRequest request{
      .messages = {{.role = "user", .content = "Go"},
                   {.role = "assistant", .tool_calls = {{"123456789", "called_tool", R"({"key": 1})"}}},
                   {.role = "tool", .content = "Done", .tool_call_id = "123456789"}},
      .tools = {R"({"type": "function", "function": {"name": "declared_tool", "description": "Works",
                    "parameters": {"type": "object", "properties": {}, "required": []}}})"}};
  return io::joined(apply_to(chat, request));
} catch (const Error&) {
  return "";
}

// Whether the sample declares its tool, and has a call that the format reads back. That starts after the last opening
// bracket before its name, or without brackets at the last brace.
bool reads_call_in(std::string_view sample, const ChatFormat& format) {
  const size_t name = sample.find("called_tool");
  if (name == std::string_view::npos || !has_text(sample, "declared_tool")) return false;
  const bool has_brackets = !format.call.open.empty();
  const size_t open = sample.rfind(has_brackets ? format.call.open : "{", name);
  const size_t close = sample.find(has_brackets ? format.call.close : format.turn_ends[0], name);
  if (open == std::string_view::npos || close == std::string_view::npos) return false;
  const size_t start = open + format.call.open.size();
  const std::optional<ToolCall> call = format.read_call(sample.substr(start, close - start));
  return call && call->name == "called_tool" && call->arguments == R"({"key":1})";
}

// A model writes calls as its template does. Without a call that we can read, the template's end of a turn decides.
ChatFormat format_of(const io::ChatTemplate& chat) {
  const std::array formats{gemma_format(), qwen_format(), llama_format()};
  const std::string sample = sample_with_tools(chat);
  for (const ChatFormat& format : formats) {
    if (reads_call_in(sample, format)) return format;
  }
  const auto is_written = [&](const ChatFormat& format) {
    return std::ranges::any_of(chat.literals(), [&](const auto& text) { return has_text(text, format.turn_ends[0]); });
  };
  const auto* const found = std::ranges::find_if(formats, is_written);
  // Most other models reason between the same tokens as Qwen3.
  if (found == formats.end()) return {.thought = qwen_format().thought};
  return {.thought = found->thought, .thought_label = found->thought_label, .turn_ends = found->turn_ends};
}

// The first tool's message that follows no call. Some templates write it, and others drop it.
std::optional<size_t> first_stray_result(std::span<const Message> messages) {
  bool follows_call = false;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (messages[i].role != "tool") follows_call = !messages[i].tool_calls.empty();
    if (messages[i].role == "tool" && !follows_call) return i;
  }
  return std::nullopt;
}

// Whether the template's last words open a thought, and neither close it nor end the turn.
bool ends_in_thought(const Passages& passages, const ChatFormat& format) {
  if (passages.empty() || passages.back().specials == io::Tokenizer::Specials::as_text) return false;
  const std::string_view end = passages.back().text;
  const size_t open = end.rfind(format.thought.open);
  const auto follows = [&](std::string_view token) { return has_text(end.substr(open), token); };
  return open != std::string_view::npos && !follows(format.thought.close) &&
         std::ranges::none_of(format.turn_ends, follows);
}

}  // namespace

ChatTemplate::ChatTemplate(const std::filesystem::path& folder)
    : template_(io::ChatTemplate::find(folder)), format_(template_ ? format_of(*template_) : ChatFormat()) {}

ChatPrompt ChatTemplate::write(const ChatRequest& request, const io::Tokenizer& tokenizer) const {
  if (!template_) throw Error("the model has no chat template, so it only takes a raw prompt");
  check_messages(request.messages);
  check_tools(request, tokenizer);
  ChatPrompt prompt{apply_to(*template_, request)};
  if (const std::optional<size_t> stray = first_stray_result(request.messages)) {
    ChatRequest changed = request;
    changed.messages[*stray].content += '.';
    if (io::joined(apply_to(*template_, changed)) == io::joined(prompt.passages)) {
      throw Error("the chat template would drop messages[{}]; a tool's message must follow the assistant's call",
                  *stray);
    }
  }
  prompt.opens_thought = tokenizer.added_token(format_.thought.close) && ends_in_thought(prompt.passages, format_);
  return prompt;
}

void ChatTemplate::check_tools(const ChatRequest& request, const io::Tokenizer& tokenizer) const {
  const auto calls = [](const Message& message) { return !message.tool_calls.empty(); };
  if (request.tools.empty() && std::ranges::none_of(request.messages, calls)) return;
  if (!format_.read_call) {
    throw Error(
        "this model's chat template has no tools, or does not write their calls as Gemma 4, Qwen3 or Llama 3 do; "
        "leave out the tools and their calls");
  }
  if (!format_.call.open.empty() && !tokenizer.added_token(format_.call.open)) {
    throw Error("this model's tokenizer has no token {}; leave out the tools and their calls", format_.call.open);
  }
}

std::vector<std::string> ChatTemplate::controls() const {
  std::vector<std::string> texts = template_ ? template_->literals() : std::vector<std::string>();
  for (const auto& [open, close] : {format_.thought, format_.call}) {
    texts.emplace_back(open);
    texts.emplace_back(close);
  }
  return texts;
}

}  // namespace tachy
