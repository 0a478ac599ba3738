// The body of a request for a completion, a response or images. Whatever it holds, the refusal is JSON that a client
// can read.
#include "serve/openai/chat_request.h"

#include <nlohmann/json.hpp>

#include "fuzz/fuzz.h"
#include "serve/openai/image_request.h"
#include "serve/openai/reply_writer.h"
#include "serve/openai/responses_request.h"
#include "serve/transport/bodies.h"

void tachy::fuzz::read(std::string_view input) {
  const auto attempt = [](const auto& read_body) {
    try {
      read_body();
    } catch (const serve::ApiError& error) {
      require(error.status == 400 || error.status == 404);
      require(nlohmann::json::accept(serve::error_body(error)));
    } catch (const Error&) {
      require(false);  // It has no status.
    }
  };
  using enum serve::Endpoint;
  for (const serve::Endpoint endpoint : {chat, text}) {
    attempt([&] {
      const ChatRequest request = serve::read_completion_request(endpoint, input, "m").chat;
      require(request.raw_prompt.has_value() == (endpoint == text));
      require(request.messages.empty() == (endpoint == text));
    });
  }
  attempt([&] {
    const auto [request, delivery] = serve::read_responses_request(input, "m");
    require(!request.messages.empty());
    for (const std::string& tool : request.tools) require(nlohmann::json::accept(tool));
    require(nlohmann::json::accept(serve::responses_writer(delivery, "m")->whole({.content = "a"})));
  });
  attempt([&] { require(serve::read_order(input, "m", {}).count > 0); });
}
