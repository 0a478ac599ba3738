// Lyrics as people type and save them.
#pragma once

#include <string>
#include <string_view>

namespace tachy::sound {

// From UTF-8, or from UTF-16 with a byte order mark, to composed UTF-8. Lines are trimmed and separated by '\n', with
// single spaces between words, at most one empty line between verses, and none at either end. Throws if the bytes are
// not plain text; the message calls them `name`.
std::string clean_lyrics(std::string_view bytes, std::string_view name);

}  // namespace tachy::sound
