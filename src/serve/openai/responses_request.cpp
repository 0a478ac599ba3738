#include "serve/openai/responses_request.h"

#include <fmt/format.h>

#include <set>

#include "serve/openai/chat_parameters.h"
#include "serve/openai/parameters.h"

namespace tachy::serve {
namespace {

using io::Json;

// These are not supported, but clients often send the value that turns them off.
const std::map<std::string_view, std::string_view> kOffInResponses{
    {"background", "false"},
    {"stream_options", R"({"include_obfuscation":false})"},
    {"top_logprobs", "0"},
    {"truncation", R"("disabled")"}};

// A response repeats these.
const std::set<std::string_view> kEchoed{"instructions", "max_output_tokens",
                                         "metadata",     "parallel_tool_calls",
                                         "reasoning",    "temperature",
                                         "text",         "tool_choice",
                                         "tools",        "top_p"};

// Chat templates know a tool in the form that chat completions give it.
std::string read_flat_tool(const Json& tool) {
  one_of(tool["type"], {"function"});
  allow_only(tool, {"type", "name", "description", "parameters", "strict"});
  std::string function = R"("name":)" + io::json_string(read_function_name(tool["name"]));
  for (const char* key : {"description", "parameters", "strict"}) {
    if (const auto value = tool.find(key)) function += fmt::format(R"(,"{}":{})", key, value->text());
  }
  return R"({"type":"function","function":{)" + function + "}}";
}

std::optional<std::string> read_text_format(const Json& format) {
  const std::string type = one_of(format["type"], {"text", "json_object", "json_schema"});
  if (type == "json_schema") {
    allow_only(format, {"type", "name", "description", "schema", "strict"});
    return format["schema"].text();
  }
  allow_only(format, {"type"});
  return type == "text" ? std::nullopt : std::optional<std::string>(R"({"type":"object"})");
}

class ResponsesReader {
 public:
  ApiRequest read(std::string_view body, const std::string& served) && {
    read_parameters(body, "input", values_, [&](const std::string& key, const Json& value) {
      if (kEchoed.contains(key)) delivery_.echoed[key] = value.text();
      if (key != "model") return read_task(key, value) || read_delivery(key, value) || read_sampling(key, value, chat_);
      require_served(value.string(), served);
      return true;
    });
    if (!may_call_tools_) chat_.tools.clear();
    if (!instructions_.empty()) chat_.messages.insert(chat_.messages.begin(), {"system", instructions_});
    return {std::move(chat_), std::move(delivery_)};
  }

 private:
  // Each says whether it knew the key.
  bool read_task(const std::string& key, const Json& value) {
    if (key == "input") {
      read_input(value);
    } else if (key == "instructions") {
      instructions_ = value.string();
    } else if (key == "tools") {
      for (const Json& tool : value.items()) chat_.tools.push_back(read_flat_tool(tool));
    } else if (key == "tool_choice") {
      read_tool_choice(value);
    } else if (key == "parallel_tool_calls") {
      chat_.parallel_tool_calls = value.boolean();
    } else if (key == "text") {
      allow_only(value, {"format", "verbosity"});
      if (const auto verbosity = value.find("verbosity")) one_of(*verbosity, {"medium"});
      if (const auto format = value.find("format")) chat_.schema = read_text_format(*format);
    } else if (key == "reasoning") {
      allow_only(value, {"effort"});
      if (const auto effort = value.find("effort")) chat_.thinking = read_effort(*effort);
    } else if (key == "max_output_tokens") {
      chat_.max_tokens = value.integer(1, INT32_MAX);
    } else {
      return false;
    }
    return true;
  }

  bool read_delivery(const std::string& key, const Json& value) {
    if (key == "stream") {
      delivery_.stream = value.boolean();
    } else if (key == "include") {
      // Clients ask for it in order to send the reasoning back, which they can do with its plain text.
      for (const Json& item : value.items()) one_of(item, {"reasoning.encrypted_content"});
    } else if (key == "previous_response_id" || key == "conversation" || (key == "store" && value.boolean())) {
      throw value.unexpected("none, as the server stores nothing; send the whole conversation as the input");
    } else if (const auto off = kOffInResponses.find(key); off != kOffInResponses.end()) {
      require_off(value, off->second);
    } else {
      return key == "store";
    }
    return true;
  }

  void read_tool_choice(const Json& choice) {
    if (choice.is_object()) {
      one_of(choice["type"], {"function"});
      chat_.required_tool = read_function_name(choice["name"]);
      return;
    }
    const std::string mode = one_of(choice, {"auto", "none", "required"});
    may_call_tools_ = mode != "none";
    chat_.requires_call = mode == "required";
  }

  void read_input(const Json& input) {
    if (input.is_string()) return chat_.messages.push_back({"user", input.string()});
    for (const Json& item : input.items()) read_item(item);
    if (chat_.messages.empty()) throw input.unexpected("at least one item");
  }

  void read_item(const Json& item) {
    const auto given = item.find("type");
    const std::string type =
        given ? one_of(*given, {"message", "function_call", "function_call_output", "reasoning"}) : "message";
    if (type == "message") {
      read_message(item);
    } else if (type == "function_call") {
      allow_only(item, {"type", "id", "status", "call_id", "name", "arguments", "parsed_arguments"});
      assistants_turn().tool_calls.push_back(read_tool_call(item["call_id"].string(), item, values_));
    } else if (type == "function_call_output") {
      allow_only(item, {"type", "id", "status", "call_id", "name", "output"});
      chat_.messages.push_back({.role = "tool",
                                .content = read_content(item["output"], {"input_text"}),
                                .tool_call_id = item["call_id"].string(),
                                .name = item.find("name") ? item["name"].string() : ""});
    } else {
      allow_only(item, {"type", "id", "status", "summary", "content"});
      const auto content = item.find_set("content");
      assistants_turn().reasoning +=
          read_content(content ? *content : item["summary"], {"reasoning_text", "summary_text"});
    }
  }

  void read_message(const Json& item) {
    allow_only(item, {"type", "id", "status", "phase", "role", "content"});
    const std::string role = one_of(item["role"], {"system", "developer", "user", "assistant"});
    std::string content = read_content(item["content"], {"input_text", "output_text"});
    if (role == "assistant" && assistants_turn().content.empty()) {
      assistants_turn().content = std::move(content);
    } else {
      chat_.messages.push_back({role == "developer" ? "system" : role, std::move(content)});
    }
  }

  // Its reasoning, its text and each of its calls are separate items.
  tachy::Message& assistants_turn() {
    if (chat_.messages.empty() || chat_.messages.back().role != "assistant") chat_.messages.push_back({"assistant"});
    return chat_.messages.back();
  }

  ChatRequest chat_;
  Delivery delivery_{.endpoint = Endpoint::responses};
  std::string instructions_;
  bool may_call_tools_ = true;
  int64_t values_ = 0;  // Of the body, and of the JSON inside its strings.
};

}  // namespace

ApiRequest read_responses_request(std::string_view body, const std::string& served) {
  return ResponsesReader().read(body, served);
}

}  // namespace tachy::serve
