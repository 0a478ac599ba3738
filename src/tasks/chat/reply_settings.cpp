#include "tasks/chat/reply_settings.h"

#include <charconv>

namespace tachy {
namespace {

std::map<int32_t, float> read_logit_bias(const io::Json& value) {
  std::map<int32_t, float> biases;
  for (const auto& [key, bias] : value.members()) {
    int32_t token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) throw bias.unexpected("it under a token's id");
    biases[token] = static_cast<float>(bias.number(-100, 100));
  }
  return biases;
}

void read_tool_choice(const io::Json& value, ChatRequest& request) {
  if (value.is_object()) {
    value["type"].choice({"function"});
    request.required_tool = value["function"]["name"].string();
  } else {
    request.requires_call = value.choice({"required", "auto", "none"}) == 0;
  }
}

// The schema is enforced whether or not it is called strict.
std::optional<std::string> read_response_format(const io::Json& value) {
  const size_t type = value["type"].choice({"text", "json_object", "json_schema"});
  if (type == 2) {
    value["json_schema"].allow_only({"name", "description", "schema", "strict"});
    return value["json_schema"]["schema"].text();
  }
  value.allow_only({"type"});
  return type == 1 ? std::optional(R"({"type": "object"})") : std::nullopt;
}

}  // namespace

bool read_reply_setting(const std::string& key, const io::Json& value, ChatRequest& request) {
  if (key == "min_p") {
    request.min_p = value.number(0, 1);
  } else if (key == "repetition_penalty") {
    request.repetition_penalty = value.number(kLeastRepetitionPenalty, kLargestRepetitionPenalty);
  } else if (key == "presence_penalty") {
    request.presence_penalty = value.number(-kLargestPenalty, kLargestPenalty);
  } else if (key == "frequency_penalty") {
    request.frequency_penalty = value.number(-kLargestPenalty, kLargestPenalty);
  } else if (key == "logit_bias") {
    request.logit_bias = read_logit_bias(value);
  } else if (key == "tool_choice") {
    read_tool_choice(value, request);
  } else if (key == "parallel_tool_calls") {
    request.parallel_tool_calls = value.boolean();
  } else if (key == "response_format") {
    request.schema = read_response_format(value);
  } else {
    return false;
  }
  return true;
}

}  // namespace tachy
