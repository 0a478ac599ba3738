// The body of a request for a completion or for pictures. Whatever it holds, the refusal is JSON that a client can
// read.
#include "serve/openai/chat_request.h"

#include <nlohmann/json.hpp>

#include "fuzz/fuzz.h"
#include "serve/openai/chat_reply.h"
#include "serve/openai/image_request.h"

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
      const ChatRequest request = serve::read_request(endpoint, input, "m").chat;
      require(request.raw_prompt.has_value() == (endpoint == text));
      require(request.messages.empty() == (endpoint == text));
    });
  }
  attempt([&] { require(serve::read_order(input, "m", {}).count > 0); });
}
