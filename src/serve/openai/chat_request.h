// From the body of a request to OpenAI's API to what it asks of a language model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "serve/transport/common.h"
#include "tasks/chat/chat.h"

namespace tachy::serve {

// /v1/chat/completions and /v1/completions.
enum class Endpoint : uint8_t { chat, text };

// How the client wants its answer.
struct Delivery {
  Endpoint endpoint = Endpoint::chat;
  bool stream = false;
  bool stream_usage = false;
  bool parallel_tool_calls = true;
};

struct ApiRequest {
  ChatRequest chat;
  Delivery delivery;
};

// Throws an ApiError, also for a parameter that is unknown or would go unheeded, and for any model but `served`.
ApiRequest read_request(Endpoint endpoint, std::string_view body, const std::string& served);

}  // namespace tachy::serve
