#include "serve/openai/chat_reply.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <random>

#include "io/text/printable.h"

namespace tachy::serve {
namespace {

using Json = nlohmann::ordered_json;

std::string event(const Json& value) { return "data: " + dump(value) + "\n\n"; }

std::string new_id(Endpoint endpoint) {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}{:08x}", endpoint == Endpoint::chat ? "chatcmpl" : "cmpl", random(), random(),
                     random());
}

const char* finish_reason(const tachy::Reply& reply) {
  using enum tachy::Reply::End;
  return reply.end == length ? "length" : reply.end == tool_calls ? "tool_calls" : "stop";
}

Json usage(const tachy::Reply& reply) {
  return {{"prompt_tokens", reply.prompt_tokens},
          {"completion_tokens", reply.reply_tokens},
          {"total_tokens", reply.prompt_tokens + reply.reply_tokens},
          {"prompt_tokens_details", {{"cached_tokens", reply.reused_tokens}}}};
}

Json describe_model(const std::string& name, int64_t created) {
  return {{"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "tachy"}};
}

}  // namespace

ReplyWriter::ReplyWriter(Delivery delivery, std::string model)
    : delivery_(delivery), model_(std::move(model)), id_(new_id(delivery.endpoint)), created_(std::time(nullptr)) {}

std::string ReplyWriter::whole(const tachy::Reply& reply) const {
  Json message{{"role", "assistant"}, {"content", reply.content}};
  if (!reply.reasoning.empty()) message["reasoning_content"] = reply.reasoning;
  if (!reply.tool_calls.empty()) {
    message["tool_calls"] = tool_calls(reply);
    if (reply.content.empty()) message["content"] = nullptr;
  }
  Json body = completion(choices(std::move(message), finish_reason(reply)));
  body["usage"] = usage(reply);
  return dump(body);
}

std::string ReplyWriter::opening() const {
  if (delivery_.endpoint == Endpoint::text) return "";
  return event(completion(choices({{"role", "assistant"}, {"content", ""}}, nullptr)));
}

std::string ReplyWriter::piece(const ReplyPiece& piece) const {
  Json delta = Json::object();
  if (!piece.reasoning.empty()) delta["reasoning_content"] = piece.reasoning;
  if (!piece.content.empty()) delta["content"] = piece.content;
  return delta.empty() ? "" : event(completion(choices(std::move(delta), nullptr)));
}

std::string ReplyWriter::closing(const tachy::Reply& reply) const {
  std::string events;
  if (!reply.tool_calls.empty()) events += event(completion(choices({{"tool_calls", tool_calls(reply)}}, nullptr)));
  events += event(completion(choices(Json::object(), finish_reason(reply))));
  if (delivery_.stream_usage) {
    Json last = completion(Json::array());
    last["usage"] = usage(reply);
    events += event(last);
  }
  return events + "data: [DONE]\n\n";
}

Json ReplyWriter::completion(Json choices) const {
  const char* chat = delivery_.stream ? "chat.completion.chunk" : "chat.completion";
  Json body{{"id", id_},
            {"object", delivery_.endpoint == Endpoint::chat ? chat : "text_completion"},
            {"created", created_},
            {"model", model_},
            {"choices", std::move(choices)}};
  if (delivery_.stream_usage) body["usage"] = nullptr;
  return body;
}

Json ReplyWriter::choices(Json message, Json finish_reason) const {
  Json choice{{"index", 0}};
  if (delivery_.endpoint == Endpoint::text) {
    choice["text"] = message.value("content", "");
  } else {
    choice[delivery_.stream ? "delta" : "message"] = std::move(message);
  }
  choice["logprobs"] = nullptr;
  choice["finish_reason"] = std::move(finish_reason);
  return Json::array({std::move(choice)});
}

Json ReplyWriter::tool_calls(const tachy::Reply& reply) const {
  Json calls = Json::array();
  for (const ToolCall& call : reply.tool_calls) {
    Json item{
        {"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (delivery_.stream) item["index"] = calls.size();
    calls.push_back(std::move(item));
    if (!delivery_.parallel_tool_calls) break;
  }
  return calls;
}

std::string images_body(const ImageOrder& order, const std::vector<GeneratedImage>& images) {
  Json data = Json::array();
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
  return dump({{"object", "list"}, {"data", Json::array({describe_model(name, created)})}});
}

}  // namespace tachy::serve
