#include "serve/openai/chat_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "serve/openai/parameters.h"

namespace tachy::serve {
namespace {

using io::Json;
using Names = std::initializer_list<std::string_view>;

constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
constexpr size_t kMaxNameBytes = 128;
constexpr int64_t kUsualTextTokens = 16;

// These change no answer.
const std::set<std::string_view> kHints{
    "metadata", "prediction", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier",
    "store",    "user"};

// These are not supported, but clients often send the value that turns them off.
const std::map<std::string_view, std::string_view> kOff{{"best_of", "1"},
                                                        {"echo", "false"},
                                                        {"frequency_penalty", "0"},
                                                        {"logit_bias", "{}"},
                                                        {"logprobs", "false"},
                                                        {"min_p", "0"},
                                                        {"modalities", R"(["text"])"},
                                                        {"n", "1"},
                                                        {"presence_penalty", "0"},
                                                        {"repetition_penalty", "1"},
                                                        {"response_format", R"({"type":"text"})"},
                                                        {"suffix", R"("")"},
                                                        {"top_logprobs", "0"}};

bool is_among(std::string_view name, Names names) { return std::ranges::count(names, name) > 0; }

std::string one_of(const Json& value, Names choices) {
  if (value.is_string() && is_among(value.string(), choices)) return value.string();
  throw value.unexpected(fmt::format("\"{}\"; nothing else is supported", fmt::join(choices, "\" or \"")));
}

// Clients send back the messages that they were given, with a null for every field that they know of.
void allow_only(const Json& object, Names keys) {
  for (const auto& [key, value] : object.members()) {
    if (!value.is_null() && !is_among(key, keys)) throw value.unexpected("none, as it is not supported");
  }
}

// A list, or one string in place of a list of it.
std::vector<Json> one_or_more(const Json& value) { return value.is_string() ? std::vector{value} : value.items(); }

std::string read_content(const Json& content) {
  if (content.is_string()) return content.string();
  if (!content.is_list()) throw content.unexpected("a string, or a list of text parts");
  std::string text;
  for (const Json& part : content.items()) {
    one_of(part["type"], {"text"});
    text += part["text"].string();
  }
  return text;
}

std::string read_function_name(const Json& value) {
  std::string name = value.string();
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, is_plain)) {
    throw value.unexpected(fmt::format("1 to {} letters, digits, underscores, dashes and dots", kMaxNameBytes));
  }
  return name;
}

std::string read_tool(const Json& tool) {
  one_of(tool["type"], {"function"});
  const Json function = tool["function"];
  read_function_name(function["name"]);
  if (const auto strict = function.find("strict")) require_off(*strict, "false");
  return tool.text();
}

std::vector<std::string> read_stops(const Json& value) {
  std::vector<std::string> stops;
  for (const Json& item : one_or_more(value)) {
    const std::string& stop = stops.emplace_back(item.string());
    if (stop.empty() || stop.size() > kMaxStopBytes) throw item.unexpected(fmt::format("1 to {} bytes", kMaxStopBytes));
  }
  if (stops.size() > kMaxStops) throw value.unexpected(fmt::format("at most {} strings", kMaxStops));
  return stops;
}

std::string read_prompt(const Json& value) {
  const std::vector<Json> prompts = one_or_more(value);
  if (prompts.size() != 1 || !prompts[0].is_string()) {
    throw value.unexpected("one string; several prompts and token ids are not supported");
  }
  return prompts[0].string();
}

class Reader {
 public:
  Reader(Endpoint endpoint, const std::string& served) : served_(served) { delivery_.endpoint = endpoint; }

  ApiRequest read(std::string_view body) && {
    const bool is_chat = delivery_.endpoint == Endpoint::chat;
    read_parameters(body, is_chat ? "messages" : "prompt", values_, [&](const std::string& key, const Json& value) {
      if (is_chat || key != "prompt") return read_shared(key, value) || (is_chat && read_chats(key, value));
      chat_.raw_prompt = read_prompt(value);
      return true;
    });
    if (!may_call_tools_) chat_.tools.clear();
    if (!is_chat && !chat_.max_tokens) chat_.max_tokens = kUsualTextTokens;
    return {std::move(chat_), delivery_};
  }

 private:
  // Each says whether it knew the key.
  bool read_shared(const std::string& key, const Json& value) {
    if (key == "model") {
      require_served(value.string(), served_);
    } else if (key == "stream") {
      delivery_.stream = value.boolean();
    } else if (key == "stream_options") {
      const auto usage = value.find("include_usage");
      delivery_.stream_usage = usage && usage->boolean();
    } else if (key == "max_tokens" || key == "max_completion_tokens") {
      chat_.max_tokens = std::min(chat_.max_tokens.value_or(INT32_MAX), value.integer(1, INT32_MAX));
    } else if (key == "temperature") {
      chat_.temperature = value.number(0, 2);
    } else if (key == "top_p") {
      chat_.top_p = value.number(0, 1);
    } else if (key == "top_k") {
      chat_.top_k = std::max<int64_t>(value.integer(-1, INT32_MAX), 0);
    } else if (key == "seed") {
      chat_.seed = value.integer(INT64_MIN, INT64_MAX);
    } else if (key == "stop") {
      chat_.stop = read_stops(value);
    } else if (const auto off = kOff.find(key); off != kOff.end()) {
      require_off(value, off->second);
    } else {
      return kHints.contains(key);
    }
    return true;
  }

  bool read_chats(const std::string& key, const Json& value) {
    if (key == "messages") {
      for (const Json& message : value.items()) chat_.messages.push_back(read_message(message));
      if (chat_.messages.empty()) throw value.unexpected("at least one message");
    } else if (key == "tools") {
      for (const Json& tool : value.items()) chat_.tools.push_back(read_tool(tool));
    } else if (key == "tool_choice") {
      may_call_tools_ = one_of(value, {"auto", "none"}) == "auto";
    } else if (key == "parallel_tool_calls") {
      delivery_.parallel_tool_calls = value.boolean();
    } else if (key == "reasoning_effort") {
      think(one_of(value, {"none", "minimal", "low", "medium", "high", "xhigh"}) != "none");
    } else if (key == "chat_template_kwargs") {
      allow_only(value, {"enable_thinking"});
      if (const auto enable = value.find("enable_thinking")) think(enable->boolean());
    } else {
      return false;
    }
    return true;
  }

  void think(bool wanted) {
    if (std::exchange(thinking_given_, true) && chat_.thinking != wanted) {
      throw Error("{}: reasoning_effort and chat_template_kwargs.enable_thinking disagree; send one", kSubject);
    }
    chat_.thinking = wanted;
  }

  tachy::Message read_message(const Json& given) {
    const std::string role = one_of(given["role"], {"system", "developer", "user", "assistant", "tool"});
    tachy::Message message{.role = role == "developer" ? "system" : role};
    if (role == "assistant") {
      allow_only(given, {"role", "content", "tool_calls", "reasoning_content", "annotations"});
      if (const auto reasoning = given.find("reasoning_content")) message.reasoning = reasoning->string();
      if (const auto calls = given.find("tool_calls")) {
        for (const Json& call : calls->items()) message.tool_calls.push_back(read_tool_call(call));
      }
    } else if (role == "tool") {
      allow_only(given, {"role", "content", "tool_call_id", "name"});
      message.tool_call_id = given["tool_call_id"].string();
      if (const auto name = given.find("name")) message.name = name->string();
    } else {
      allow_only(given, {"role", "content"});
    }
    if (message.tool_calls.empty() || given.find("content")) message.content = read_content(given["content"]);
    return message;
  }

  ToolCall read_tool_call(const Json& call) {
    if (const auto type = call.find("type")) one_of(*type, {"function"});
    const Json function = call["function"];
    return {call["id"].string(), read_function_name(function["name"]), read_arguments(function["arguments"])};
  }

  std::string read_arguments(const Json& value) {
    std::string text = value.string();
    if (text.empty()) return "{}";
    count_values(text, values_);
    try {
      std::ignore = Json::parse(text, kSubject).members();
    } catch (const Error&) {
      throw value.unexpected(fmt::format("the JSON of an object, at most {} levels deep", Json::kMaxDepth));
    }
    return text;
  }

  const std::string& served_;
  ChatRequest chat_;
  Delivery delivery_;
  bool may_call_tools_ = true;
  bool thinking_given_ = false;
  int64_t values_ = 0;  // Of the body, and of the JSON inside its strings.
};

}  // namespace

ApiRequest read_request(Endpoint endpoint, std::string_view body, const std::string& served) {
  return Reader(endpoint, served).read(body);
}

}  // namespace tachy::serve
