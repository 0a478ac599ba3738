#include "serve/openai/chat_parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "serve/openai/parameters.h"
#include "tasks/chat/reply_settings.h"

namespace tachy::serve {
namespace {

using io::Json;

constexpr size_t kMaxNameBytes = 128;

bool is_among(std::string_view name, Names names) { return std::ranges::count(names, name) > 0; }

std::string read_arguments(const Json& value, int64_t& values) {
  std::string text = value.string();
  if (text.empty()) return "{}";
  count_values(text, values);
  try {
    std::ignore = Json::parse(text, kSubject).members();
  } catch (const Error&) {
    throw value.unexpected(fmt::format("the JSON of an object, at most {} levels deep", Json::kMaxDepth));
  }
  return text;
}

}  // namespace

std::string one_of(const Json& value, Names choices) {
  if (value.is_string() && is_among(value.string(), choices)) return value.string();
  throw value.unexpected(fmt::format("\"{}\"; nothing else is supported", fmt::join(choices, "\" or \"")));
}

void allow_only(const Json& object, Names keys) {
  for (const auto& [key, value] : object.members()) {
    if (!value.is_null() && !is_among(key, keys)) throw value.unexpected("none, as it is not supported");
  }
}

std::string read_content(const Json& content, Names types) {
  if (content.is_string()) return content.string();
  if (!content.is_list()) throw content.unexpected("a string, or a list of text parts");
  std::string text;
  for (const Json& part : content.items()) {
    one_of(part["type"], types);
    text += part["text"].string();
  }
  return text;
}

std::string read_function_name(const Json& name) {
  std::string text = name.string();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  if (text.empty() || text.size() > kMaxNameBytes || !std::ranges::all_of(text, is_plain)) {
    throw name.unexpected(fmt::format("1 to {} letters, digits, underscores, dashes and dots", kMaxNameBytes));
  }
  return text;
}

ToolCall read_tool_call(std::string id, const Json& function, int64_t& values) {
  return {std::move(id), read_function_name(function["name"]), read_arguments(function["arguments"], values)};
}

bool read_effort(const Json& effort) {
  return one_of(effort, {"none", "minimal", "low", "medium", "high", "xhigh"}) != "none";
}

bool read_sampling(const std::string& key, const Json& value, ChatRequest& request) {
  if (key == "temperature") {
    request.temperature = value.number(0, 2);
  } else if (key == "top_p") {
    request.top_p = value.number(0, 1);
  } else if (key == "top_k") {
    request.top_k = std::max<int64_t>(value.integer(-1, INT32_MAX), 0);
  } else if (key == "seed") {
    request.seed = value.integer(INT64_MIN, INT64_MAX);
  } else if (is_among(key, {"min_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias"})) {
    return read_reply_setting(key, value, request);
  } else {
    return is_among(
        key, {"metadata", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier", "user"});
  }
  return true;
}

}  // namespace tachy::serve
