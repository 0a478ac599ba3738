// What the requests for a chat completion, a text completion and a response have in common.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "io/json.h"
#include "tasks/chat/chat.h"

namespace tachy::serve {

using Names = std::initializer_list<std::string_view>;

// Throws unless the value is one of these strings.
std::string one_of(const io::Json& value, Names choices);
// Throws for any other member that is not null. Clients send back the messages that they were given, with a null for
// every field that they know of.
void allow_only(const io::Json& object, Names keys);

// A string, or a list of parts that have one of these types and a text.
std::string read_content(const io::Json& content, Names types);
std::string read_function_name(const io::Json& name);
// From an object with a "name" and "arguments". The JSON values in those are added to `values`.
ToolCall read_tool_call(std::string id, const io::Json& function, int64_t& values);
// Whether that effort turns reasoning on.
bool read_effort(const io::Json& effort);

// Reads how tokens are sampled, and passes what changes no answer. Says whether it knew the key.
bool read_sampling(const std::string& key, const io::Json& value, ChatRequest& request);

}  // namespace tachy::serve
