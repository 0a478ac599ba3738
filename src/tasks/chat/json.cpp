#include "tasks/chat/json.h"

#include <array>
#include <nlohmann/json.hpp>

#include "tasks/chat/reply_settings.h"

namespace tachy {
namespace {

using io::Json;

std::vector<Json> list_at(const Json& object, const std::string& key) {
  return object.find(key) ? object[key].items() : std::vector<Json>();
}

std::string text_at(const Json& object, const std::string& key) { return object.find(key) ? object[key].string() : ""; }

Message read_message(const Json& given) {
  given.allow_only({"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name"});
  Message message{.role = given["role"].string(),
                  .content = given.find("tool_calls") ? text_at(given, "content") : given["content"].string(),
                  .tool_call_id = text_at(given, "tool_call_id"),
                  .reasoning = text_at(given, "reasoning_content"),
                  .name = text_at(given, "name")};
  for (const Json& call : list_at(given, "tool_calls")) {
    const Json arguments = call["function"]["arguments"];
    message.tool_calls.push_back({text_at(call, "id"), call["function"]["name"].string(),
                                  arguments.is_string() ? arguments.string() : arguments.text()});
  }
  return message;
}

}  // namespace

ChatRequest read_chat_request(const Json& given) {
  given.allow_only({"messages", "raw_prompt", "tools", "thinking", "temperature", "top_k", "top_p", "seed",
                    "max_tokens", "stop", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty",
                    "logit_bias", "tool_choice", "parallel_tool_calls", "response_format"});
  ChatRequest request;
  for (const Json& message : list_at(given, "messages")) request.messages.push_back(read_message(message));
  for (const Json& tool : list_at(given, "tools")) request.tools.push_back(tool.text());
  for (const Json& stop : list_at(given, "stop")) request.stop.push_back(stop.string());
  if (const auto value = given.find("raw_prompt")) request.raw_prompt = value->string();
  if (const auto value = given.find("thinking")) request.thinking = value->boolean();
  if (const auto value = given.find("temperature")) request.temperature = value->number();
  if (const auto value = given.find("top_k")) request.top_k = value->integer(0, INT32_MAX);
  if (const auto value = given.find("top_p")) request.top_p = value->number();
  if (const auto value = given.find("seed")) request.seed = value->integer(0, INT64_MAX);
  if (const auto value = given.find("max_tokens")) request.max_tokens = value->integer(1, INT32_MAX);
  for (const auto& [key, value] : given.members()) {
    if (!value.is_null()) read_reply_setting(key, value, request);
    if (key == "tool_choice" && value.text() == R"("none")") request.tools.clear();
  }
  return request;
}

std::string reply_json(const Reply& reply) {
  using nlohmann::ordered_json;
  constexpr std::array kEnds{"stop", "length", "tool_calls", "cancelled"};
  ordered_json message{{"role", "assistant"}, {"content", reply.content}};
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  for (const ToolCall& call : reply.tool_calls) {
    const ordered_json function{{"name", call.name}, {"arguments", ordered_json::parse(call.arguments)}};
    message["tool_calls"].push_back({{"id", call.id}, {"type", "function"}, {"function", function}});
  }
  return ordered_json{{"message", message},
                      {"end", kEnds.at(static_cast<size_t>(reply.end))},
                      {"prompt_tokens", reply.prompt_tokens},
                      {"reused_tokens", reply.reused_tokens},
                      {"reply_tokens", reply.reply_tokens}}
      .dump();
}

}  // namespace tachy
