// The replies that a request allows: any reasoning, then content or tool calls in the model's format, then the end.
#pragma once

#include <optional>

#include "tasks/chat/formats/format.h"
#include "tasks/chat/grammar/terms.h"

namespace tachy::grammar {

struct ReplyGrammar {
  Terms terms;
  Term start = kNothing;
};

// Nothing if the request allows every reply. Throws if it asks for what cannot be enforced.
std::optional<ReplyGrammar> reply_grammar(const ChatRequest& request, const ChatFormat& format, bool opens_thought);

}  // namespace tachy::grammar
