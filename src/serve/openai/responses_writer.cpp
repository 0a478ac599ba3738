// A response is a list of items: reasoning, a message, and function calls. A stream opens, fills and closes each in
// turn.
#include <ctime>
#include <nlohmann/json.hpp>

#include "serve/openai/reply_writer.h"
#include "serve/transport/bodies.h"

namespace tachy::serve {
namespace {

using nlohmann::json;

std::string text_of(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

class ResponsesWriter final : public ReplyWriter {
 public:
  ResponsesWriter(const Delivery& delivery, std::string model)
      : response_({{"id", new_id("resp_")},
                   {"object", "response"},
                   {"created_at", std::time(nullptr)},
                   {"model", std::move(model)},
                   {"status", "in_progress"},
                   {"error", nullptr},
                   {"incomplete_details", nullptr},
                   {"output", json::array()},
                   {"usage", nullptr},
                   {"store", false},
                   {"tools", json::array()},
                   {"tool_choice", "auto"},
                   {"parallel_tool_calls", true}}) {
    for (const auto& [key, text] : delivery.echoed) response_[key] = json::parse(text);
  }

  std::string whole(const tachy::Reply& reply) override {
    piece({reply.content, reply.reasoning});
    closing(reply);
    return text_of(response_);
  }

  std::string opening() override {
    send("created", {{"response", response_}});
    send("in_progress", {{"response", response_}});
    return std::exchange(events_, {});
  }

  std::string piece(const ReplyPiece& piece) override {
    if (!piece.reasoning.empty()) add_text("reasoning_text", piece.reasoning);
    if (!piece.content.empty()) add_text("output_text", piece.content);
    return std::exchange(events_, {});
  }

  std::string closing(const tachy::Reply& reply) override {
    const bool is_cut = reply.end == tachy::Reply::End::length;
    const char* status = is_cut ? "incomplete" : "completed";
    if (reply.content.empty() && reply.tool_calls.empty() && !is_cut) open_text("output_text");
    close_text(status);
    for (const ToolCall& call : reply.tool_calls) add_call(call);
    response_["status"] = status;
    if (is_cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    response_["usage"] = {{"input_tokens", reply.prompt_tokens},
                          {"input_tokens_details", {{"cached_tokens", reply.reused_tokens}, {"cache_write_tokens", 0}}},
                          {"output_tokens", reply.reply_tokens},
                          {"output_tokens_details", {{"reasoning_tokens", reply.reasoning_tokens}}},
                          {"total_tokens", reply.prompt_tokens + reply.reply_tokens}};
    send(status, {{"response", response_}});
    return std::exchange(events_, {});
  }

  // The API describes a flat event, but OpenAI's client raises only for one with a member "error".
  std::string failure(const ApiError& error) override {
    json event = json::parse(error_body(error));
    event.update(json(event["error"]));
    send_as("error", std::move(event));
    return std::exchange(events_, {});
  }

 private:
  void add_text(std::string_view type, std::string_view text) {
    if (open_ != type) open_text(type);
    item()["content"][0]["text"].get_ref<std::string&>() += text;
    send_text("delta", {{"delta", text}});
  }

  void open_text(std::string_view type) {
    close_text("completed");
    open_ = type;
    json part{{"type", type}, {"text", ""}};
    if (type == "output_text") {
      part["annotations"] = json::array();
      open_item("msg_", {{"type", "message"}, {"role", "assistant"}, {"content", json::array()}});
    } else {
      open_item("rs_", {{"type", "reasoning"}, {"summary", json::array()}, {"content", json::array()}});
    }
    item()["content"].push_back(part);
    send_of_item("content_part.added", {{"content_index", 0}, {"part", part}});
  }

  void close_text(const char* status) {
    if (open_.empty()) return;
    const json& part = item()["content"][0];
    send_text("done", {{"text", part["text"]}});
    send_of_item("content_part.done", {{"content_index", 0}, {"part", part}});
    close_item(status);
    open_ = {};
  }

  void add_call(const ToolCall& call) {
    open_item("fc_", {{"type", "function_call"}, {"call_id", call.id}, {"name", call.name}, {"arguments", ""}});
    item()["arguments"] = call.arguments;
    send_of_item("function_call_arguments.delta", {{"delta", call.arguments}});
    send_of_item("function_call_arguments.done", {{"name", call.name}, {"arguments", call.arguments}});
    close_item("completed");
  }

  void open_item(std::string_view id_prefix, json fields) {
    fields.update({{"id", new_id(id_prefix)}, {"status", "in_progress"}});
    response_["output"].push_back(std::move(fields));
    send("output_item.added", {{"output_index", index()}, {"item", item()}});
  }

  void close_item(const char* status) {
    item()["status"] = status;
    send("output_item.done", {{"output_index", index()}, {"item", item()}});
  }

  // The last one, and its place.
  json& item() { return response_["output"].back(); }
  size_t index() { return response_["output"].size() - 1; }

  void send_text(std::string_view stage, json event) {
    event["content_index"] = 0;
    if (open_ == "output_text") event["logprobs"] = json::array();
    send_of_item(fmt::format("{}.{}", open_, stage), std::move(event));
  }

  void send_of_item(std::string_view name, json event) {
    event.update({{"item_id", item()["id"]}, {"output_index", index()}});
    send(name, std::move(event));
  }

  void send(std::string_view name, json event) { send_as(fmt::format("response.{}", name), std::move(event)); }

  void send_as(const std::string& type, json event) {
    event.update({{"type", type}, {"sequence_number", sent_++}});
    events_ += fmt::format("event: {}\ndata: {}\n\n", type, text_of(event));
  }

  json response_;
  std::string_view open_;  // The type of the text that the last item is still receiving, if it is.
  std::string events_;     // Those that have not been handed out.
  int64_t sent_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> responses_writer(const Delivery& delivery, std::string model) {
  return std::make_unique<ResponsesWriter>(delivery, std::move(model));
}

}  // namespace tachy::serve
