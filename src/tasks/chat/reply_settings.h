// The settings that shape a reply, as OpenAI's chat completions spell them in JSON.
#pragma once

#include <string>

#include "io/json.h"
#include "tasks/chat/chat.h"

namespace tachy {

inline constexpr double kLargestPenalty = 2;  // Of presence and of frequency, on both sides of zero.
inline constexpr double kLeastRepetitionPenalty = 0.01;
inline constexpr double kLargestRepetitionPenalty = 100;

// Reads min_p, the three penalties, logit_bias, tool_choice, parallel_tool_calls or response_format, and returns false
// for any other key. For a tool_choice of "none", the caller must remove the tools.
bool read_reply_setting(const std::string& key, const io::Json& value, ChatRequest& request);

}  // namespace tachy
