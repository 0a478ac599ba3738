#pragma once

#include <string>
#include <string_view>

namespace tachy::serve {

// Text that quotes a client, made safe for a log and for a websocket's text frame: one line of valid UTF-8, of a few
// thousand bytes at most. Control characters and stray bytes become "\xNN".
std::string printable(std::string_view text);

}  // namespace tachy::serve
