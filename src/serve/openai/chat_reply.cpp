#include "serve/openai/chat_reply.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <random>

#include "io/text/printable.h"

namespace tachy::serve {
namespace {

using nlohmann::ordered_json;

std::string event(const ordered_json& value) { return "data: " + dump(value) + "\n\n"; }

std::string new_id(Endpoint endpoint) {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}{:08x}", endpoint == Endpoint::chat ? "chatcmpl" : "cmpl", random(), random(),
                     random());
}

const char* finish_reason(const tachy::Reply& reply) {
  using enum tachy::Reply::End;
  return reply.end == length ? "length" : reply.end == tool_calls ? "tool_calls" : "stop";
}

ordered_json usage(const tachy::Reply& reply) {
  return {{"prompt_tokens", reply.prompt_tokens},
          {"completion_tokens", reply.reply_tokens},
          {"total_tokens", reply.prompt_tokens + reply.reply_tokens},
          {"prompt_tokens_details", {{"cached_tokens", reply.reused_tokens}}}};
}

ordered_json describe_model(const std::string& name, int64_t created) {
  return {{"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "tachy"}};
}

}  // namespace

ReplyWriter::ReplyWriter(Delivery delivery, std::string model)
    : delivery_(delivery), model_(std::move(model)), id_(new_id(delivery.endpoint)), created_(std::time(nullptr)) {}

std::string ReplyWriter::whole(const tachy::Reply& reply) const {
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

std::string ReplyWriter::opening() const {
  if (delivery_.endpoint == Endpoint::text) return "";
  return event(completion(choices({{"role", "assistant"}, {"content", ""}}, nullptr)));
}

std::string ReplyWriter::piece(const ReplyPiece& piece) const {
  ordered_json delta = ordered_json::object();
  if (!piece.reasoning.empty()) delta["reasoning_content"] = piece.reasoning;
  if (!piece.content.empty()) delta["content"] = piece.content;
  return delta.empty() ? "" : event(completion(choices(std::move(delta), nullptr)));
}

std::string ReplyWriter::closing(const tachy::Reply& reply) const {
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

ordered_json ReplyWriter::completion(ordered_json choices) const {
  const char* chat = delivery_.stream ? "chat.completion.chunk" : "chat.completion";
  ordered_json body{{"id", id_},
                    {"object", delivery_.endpoint == Endpoint::chat ? chat : "text_completion"},
                    {"created", created_},
                    {"model", model_},
                    {"choices", std::move(choices)}};
  if (delivery_.stream_usage) body["usage"] = nullptr;
  return body;
}

ordered_json ReplyWriter::choices(ordered_json message, ordered_json finish_reason) const {
  ordered_json choice{{"index", 0}};
  if (delivery_.endpoint == Endpoint::text) {
    choice["text"] = message.value("content", "");
  } else {
    choice[delivery_.stream ? "delta" : "message"] = std::move(message);
  }
  choice["logprobs"] = nullptr;
  choice["finish_reason"] = std::move(finish_reason);
  return ordered_json::array({std::move(choice)});
}

ordered_json ReplyWriter::tool_calls(const tachy::Reply& reply) const {
  ordered_json calls = ordered_json::array();
  for (const ToolCall& call : reply.tool_calls) {
    ordered_json item{
        {"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (delivery_.stream) item["index"] = calls.size();
    calls.push_back(std::move(item));
    if (!delivery_.parallel_tool_calls) break;
  }
  return calls;
}

std::string images_body(const ImageOrder& order, const std::vector<GeneratedImage>& images) {
  ordered_json data = ordered_json::array();
  for (const GeneratedImage& painting : images) {
    data.push_back({{"b64_json", io::to_base64(io::encode_png(painting.image))},
                    {"seed", order.first.seed + data.size()},
                    {"warnings", painting.warnings}});
  }
  return dump({{"created", std::time(nullptr)}, {"data", std::move(data)}, {"output_format", "png"}});
}

std::string error_event(const ApiError& error) { return "data: " + error_body(error) + "\n\n"; }

std::string model_body(const std::string& name, int64_t created) { return dump(describe_model(name, created)); }

std::string model_list_body(const std::string& name, int64_t created) {
  return dump({{"object", "list"}, {"data", ordered_json::array({describe_model(name, created)})}});
}

}  // namespace tachy::serve
