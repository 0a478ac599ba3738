#include "serve/openai/chat_request.h"

#include <fmt/format.h>

#include <algorithm>

#include "serve/openai/chat_parameters.h"
#include "serve/openai/parameters.h"
#include "tasks/chat/reply_settings.h"

namespace tachy::serve {
namespace {

using io::Json;

constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
constexpr int64_t kUsualTextTokens = 16;

// These are not supported, but clients often send the value that turns them off.
const std::map<std::string_view, std::string_view> kOff{
    {"best_of", "1"}, {"echo", "false"},   {"logprobs", "false"}, {"modalities", R"(["text"])"},
    {"n", "1"},       {"suffix", R"("")"}, {"top_logprobs", "0"}, {"verbosity", R"("medium")"}};

// A list, or one string in place of a list of it.
std::vector<Json> one_or_more(const Json& value) { return value.is_string() ? std::vector{value} : value.items(); }

std::string read_tool(const Json& tool) {
  one_of(tool["type"], {"function"});
  read_function_name(tool["function"]["name"]);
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
    } else if (key == "stop") {
      chat_.stop = read_stops(value);
    } else if (key == "response_format") {
      return read_reply_setting(key, value, chat_);
    } else if (const auto off = kOff.find(key); off != kOff.end()) {
      require_off(value, off->second);
    } else {
      return read_sampling(key, value, chat_) || key == "prediction" || key == "store";
    }
    return true;
  }

  bool read_chats(const std::string& key, const Json& value) {
    if (key == "messages") {
      for (const Json& message : value.items()) chat_.messages.push_back(read_message(message));
      if (chat_.messages.empty()) throw value.unexpected("at least one message");
    } else if (key == "tools") {
      for (const Json& tool : value.items()) chat_.tools.push_back(read_tool(tool));
    } else if (key == "tool_choice" && value.is_string() && value.string() == "none") {
      may_call_tools_ = false;
    } else if (key == "reasoning_effort") {
      think(read_effort(value));
    } else if (key == "chat_template_kwargs") {
      allow_only(value, {"enable_thinking"});
      if (const auto enable = value.find("enable_thinking")) think(enable->boolean());
    } else {
      return read_reply_setting(key, value, chat_);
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
    if (const auto name = given.find("name")) message.name = name->string();
    if (role == "assistant") {
      allow_only(given, {"role", "name", "content", "tool_calls", "reasoning_content", "annotations", "parsed"});
      if (const auto reasoning = given.find("reasoning_content")) message.reasoning = reasoning->string();
      if (const auto calls = given.find("tool_calls")) {
        for (const Json& call : calls->items()) {
          if (const auto type = call.find("type")) one_of(*type, {"function"});
          message.tool_calls.push_back(read_tool_call(call["id"].string(), call["function"], values_));
        }
      }
    } else if (role == "tool") {
      allow_only(given, {"role", "name", "content", "tool_call_id"});
      message.tool_call_id = given["tool_call_id"].string();
    } else {
      allow_only(given, {"role", "name", "content"});
    }
    if (role != "assistant" || given.find("content")) message.content = read_content(given["content"], {"text"});
    return message;
  }

  const std::string& served_;
  ChatRequest chat_;
  Delivery delivery_;
  bool may_call_tools_ = true;
  bool thinking_given_ = false;
  int64_t values_ = 0;  // Of the body, and of the JSON inside its strings.
};

}  // namespace

ApiRequest read_completion_request(Endpoint endpoint, std::string_view body, const std::string& served) {
  return Reader(endpoint, served).read(body);
}

}  // namespace tachy::serve
