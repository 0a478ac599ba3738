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

// Where calls have no brackets and the content is JSON too, only how they start tells them apart. Otherwise it is
// empty.
std::vector<std::string> starts_of_calls(const ChatRequest& request, const ChatFormat& format);

// Nothing if the request allows every reply. Throws if it asks for what cannot be enforced.
std::optional<ReplyGrammar> reply_grammar(const ChatRequest& request, const ChatFormat& format, bool opens_thought);

}  // namespace tachy::grammar
