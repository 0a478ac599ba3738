#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tachy::io {

// A message that may quote a file's name, its contents or a client, made safe for a terminal, a log and a websocket's
// text frame: one line of valid UTF-8, of a few thousand bytes at most. Control characters and stray bytes become
// "\xNN". It is applied where a message leaves the program or the library, so whoever writes one need not think of it.
std::string printable(std::string_view text);

std::string to_base64(std::string_view bytes);
// Nothing if the text has any other character, such as a line break.
std::optional<std::string> from_base64(std::string_view text);

// Any bytes as text for HTML or XML, in an element or a quoted attribute. What is not UTF-8 becomes U+FFFD.
std::string escape_markup(std::string_view text);

}  // namespace tachy::io
