// From the body of a request to OpenAI's API to what it asks of a model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "chat/chat.h"
#include "runtime/painter.h"
#include "serve/openai_error.h"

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

// /v1/images/generations.
struct PictureOrder {
  PictureRequest first;
  int64_t count = 1;  // Each further picture has the next seed.
};

// These throw an ApiError, also for a parameter that is unknown or would go unheeded, and for any model but `served`.
ApiRequest read_request(Endpoint endpoint, std::string_view body, const std::string& served);
PictureOrder read_order(std::string_view body, const std::string& served, PictureSize usual_size);

// Throws an ApiError unless they are the same.
void require_served(std::string_view model, const std::string& served);

}  // namespace tachy::serve
