// A completion has one choice. A stream sends what that has grown by, in chunks.
#include <ctime>
#include <nlohmann/json.hpp>
#include <random>

#include "serve/openai/reply_writer.h"
#include "serve/transport/bodies.h"

namespace tachy::serve {
namespace {

using nlohmann::ordered_json;

std::string event(const ordered_json& value) { return "data: " + dump(value) + "\n\n"; }

const char* finish_reason(const tachy::Reply& reply) {
  using enum tachy::Reply::End;
  return reply.end == length ? "length" : reply.end == tool_calls ? "tool_calls" : "stop";
}

ordered_json usage(const tachy::Reply& reply) {
  return {{"prompt_tokens", reply.prompt_tokens},
          {"completion_tokens", reply.reply_tokens},
          {"total_tokens", reply.prompt_tokens + reply.reply_tokens},
          {"prompt_tokens_details", {{"cached_tokens", reply.reused_tokens}}},
          {"completion_tokens_details", {{"reasoning_tokens", reply.reasoning_tokens}}}};
}

class CompletionWriter final : public ReplyWriter {
 public:
  CompletionWriter(Delivery delivery, std::string model) : delivery_(std::move(delivery)), model_(std::move(model)) {}

  std::string whole(const tachy::Reply& reply) override {
    ordered_json message{{"role", "assistant"}, {"content", reply.content}};
    if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
    if (!reply.tool_calls.empty()) {
      message["tool_calls"] = tool_calls(reply);
      if (reply.content.empty()) message["content"] = nullptr;
    }
    ordered_json body = completion(choices(std::move(message), finish_reason(reply)));
    body["usage"] = usage(reply);
    return dump(body);
  }

  std::string opening() override {
    return is_chat() ? event(completion(choices({{"role", "assistant"}, {"content", ""}}, nullptr))) : "";
  }

  std::string piece(const ReplyPiece& piece) override {
    ordered_json delta = ordered_json::object();
    if (!piece.reasoning.empty()) delta["reasoning_content"] = piece.reasoning;
    if (!piece.content.empty()) delta["content"] = piece.content;
    return delta.empty() ? "" : event(completion(choices(std::move(delta), nullptr)));
  }

  std::string closing(const tachy::Reply& reply) override {
    std::string events;
    if (!reply.tool_calls.empty()) events += event(completion(choices({{"tool_calls", tool_calls(reply)}}, nullptr)));
    events += event(completion(choices(ordered_json::object(), finish_reason(reply))));
    if (delivery_.stream_usage) {
      ordered_json last = completion(ordered_json::array());
      last["usage"] = usage(reply);
      events += event(last);
    }
    return events + "data: [DONE]\n\n";
  }

  std::string failure(const ApiError& error) override { return "data: " + error_body(error) + "\n\n"; }

 private:
  [[nodiscard]] bool is_chat() const { return delivery_.endpoint == Endpoint::chat; }

  [[nodiscard]] ordered_json completion(ordered_json choices) const {
    const char* chat = delivery_.stream ? "chat.completion.chunk" : "chat.completion";
    ordered_json body{{"id", id_},
                      {"object", is_chat() ? chat : "text_completion"},
                      {"created", created_},
                      {"model", model_},
                      {"choices", std::move(choices)}};
    if (delivery_.stream_usage) body["usage"] = nullptr;
    return body;
  }

  [[nodiscard]] ordered_json choices(ordered_json message, ordered_json finish_reason) const {
    ordered_json choice{{"index", 0}};
    if (is_chat()) {
      choice[delivery_.stream ? "delta" : "message"] = std::move(message);
    } else {
      choice["text"] = message.value("content", "");
    }
    choice["logprobs"] = nullptr;
    choice["finish_reason"] = std::move(finish_reason);
    return ordered_json::array({std::move(choice)});
  }

  [[nodiscard]] ordered_json tool_calls(const tachy::Reply& reply) const {
    ordered_json calls = ordered_json::array();
    for (const ToolCall& call : reply.tool_calls) {
      ordered_json item{
          {"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
      if (delivery_.stream) item["index"] = calls.size();
      calls.push_back(std::move(item));
    }
    return calls;
  }

  Delivery delivery_;
  std::string model_;
  std::string id_ = new_id(is_chat() ? "chatcmpl-" : "cmpl-");
  int64_t created_ = std::time(nullptr);
};

}  // namespace

std::unique_ptr<ReplyWriter> completion_writer(const Delivery& delivery, std::string model) {
  return std::make_unique<CompletionWriter>(delivery, std::move(model));
}

std::string new_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

}  // namespace tachy::serve
