// Requests and replies as JSON, with messages as transformers' chat templates take them.
#pragma once

#include <string>

#include "io/json.h"
#include "tasks/chat/chat.h"

namespace tachy {

// Its keys are the names of the request's members, or those of `read_reply_setting`. Throws for any other.
ChatRequest read_chat_request(const io::Json& request);

// {"message": the assistant's, which a request may hold as it is; "end", "prompt_tokens", "reused_tokens",
// "reply_tokens"}
std::string reply_json(const Reply& reply);

}  // namespace tachy
