#pragma once

#include <string>
#include <string_view>

namespace tachy::io {

// Any bytes as text for HTML or XML, in an element or a quoted attribute. What is not UTF-8 becomes U+FFFD.
std::string escape_markup(std::string_view text);

}  // namespace tachy::io
