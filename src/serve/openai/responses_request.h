// From the body of a request to /v1/responses to what it asks of a language model.
#pragma once

#include "serve/openai/chat_request.h"

namespace tachy::serve {

// Throws as `read_completion_request` does. The server stores nothing, so a request holds its whole conversation.
ApiRequest read_responses_request(std::string_view body, const std::string& served);

}  // namespace tachy::serve
