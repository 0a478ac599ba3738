#include "io/text/markup.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace tachy::io {

std::string escape_markup(std::string_view text) {
  using nlohmann::json;
  std::string escaped;
  for (const char c : json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>()) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      escaped += fmt::format("&#{};", int{c});
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;  // XML has no way to write most control characters.
    }
  }
  return escaped;
}

}  // namespace tachy::io
