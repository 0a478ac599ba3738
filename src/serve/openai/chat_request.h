// From the body of a request for a chat or a text completion to what it asks of a language model.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "serve/transport/common.h"
#include "tasks/chat/chat.h"

namespace tachy::serve {

// /v1/chat/completions, /v1/completions and /v1/responses.
enum class Endpoint : uint8_t { chat, text, responses };

// How the client wants its answer.
struct Delivery {
  Endpoint endpoint = Endpoint::chat;
  bool stream = false;
  bool stream_usage = false;
  std::map<std::string, std::string> echoed;  // The parameters that the answer repeats, each as JSON.
};

struct ApiRequest {
  ChatRequest chat;
  Delivery delivery;
};

// Throws an ApiError, also for a parameter that is unknown or would go unheeded, and for any model but `served`.
ApiRequest read_completion_request(Endpoint endpoint, std::string_view body, const std::string& served);

}  // namespace tachy::serve
