#include "tasks/chat/formats/format.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/json.h"
#include "io/text/spaces.h"

namespace tachy {
namespace {

using nlohmann::ordered_json;

constexpr std::string_view kGemmaCall = "call:";
constexpr std::string_view kGemmaQuote = R"(<|"|>)";

// What is malformed gives a value of no type.
ordered_json parse_call(std::string_view text) {
  const auto check_depth = [](int depth, ordered_json::parse_event_t /*event*/, const ordered_json& /*value*/) {
    if (depth > io::Json::kMaxDepth) throw Error("the call nests more than {} levels deep", io::Json::kMaxDepth);
    return true;
  };
  return ordered_json::parse(text, check_depth, /*allow_exceptions=*/false);
}

std::optional<ToolCall> make_call(std::string_view name, const ordered_json& arguments) {
  if (name.empty() || !arguments.is_object()) return std::nullopt;
  return ToolCall{.name = std::string(name), .arguments = arguments.dump()};
}

// From {"name": ..., KEY: {...}}.
std::optional<ToolCall> read_json_call(std::string_view text, const char* key) {
  const ordered_json call = parse_call(text);
  if (!call.contains("name") || !call["name"].is_string() || !call.contains(key)) return std::nullopt;
  return make_call(call["name"].get<std::string>(), call[key]);
}

// Of the JSON string that starts the text, with its quotes.
size_t string_size(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

// Quotes the bare keys, and turns Gemma's strings into JSON's, which the model also writes. What is malformed stays so.
std::string gemma_to_json(std::string_view text) {
  constexpr std::string_view kPunctuation = "{}[],:";
  std::string json;
  for (size_t size = 0; !(text = io::trimmed(text.substr(size))).empty();) {
    if (text.starts_with(kGemmaQuote)) {
      const size_t end = text.find(kGemmaQuote, kGemmaQuote.size());
      if (end == std::string_view::npos) return "";
      json += io::json_string(text.substr(kGemmaQuote.size(), end - kGemmaQuote.size()));
      size = end + kGemmaQuote.size();
    } else if (text.starts_with('"')) {
      size = string_size(text);
      json += text.substr(0, size);
    } else {
      const std::string_view word = text.substr(0, text.find_first_of(kPunctuation));
      const bool is_key = !word.empty() && text.substr(word.size()).starts_with(':');
      size = std::max<size_t>(word.size(), 1);
      json += is_key ? io::json_string(io::trimmed(word)) : text.substr(0, size);
    }
  }
  return json;
}

// From call:NAME{key:value}.
std::optional<ToolCall> read_gemma_call(std::string_view text) {
  const size_t brace = text.find('{');
  if (!text.starts_with(kGemmaCall) || brace == std::string_view::npos) return std::nullopt;
  const std::string_view name = text.substr(kGemmaCall.size(), brace - kGemmaCall.size());
  return make_call(io::trimmed(name), parse_call(gemma_to_json(text.substr(brace))));
}

}  // namespace

ChatFormat gemma_format() {
  return {.read_call = read_gemma_call,
          .thought = {"<|channel>", "<channel|>"},
          .thought_label = "thought\n",
          .call = {"<|tool_call>", "<tool_call|>"},
          .spelling = {.before_name = kGemmaCall, .notation = ChatFormat::Spelling::Notation::gemma},
          .turn_ends = {"<turn|>", "<|tool_response>"}};
}

ChatFormat qwen_format() {
  return {.read_call = [](std::string_view text) { return read_json_call(text, "arguments"); },
          .thought = {"<think>", "</think>"},
          .call = {"<tool_call>", "</tool_call>"},
          .spelling = {"\n{\"name\": \"", R"(", "arguments": )", "}\n"},
          .turn_ends = {"<|im_end|>"}};
}

ChatFormat llama_format() {
  return {.read_call = [](std::string_view text) { return read_json_call(text, "parameters"); },
          .spelling = {R"({"name": ")", R"(", "parameters": )", "}"},
          .turn_ends = {"<|eot_id|>", "<|eom_id|>"}};
}

}  // namespace tachy
