#include "io/text/printable.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <boost/beast/core/detail/base64.hpp>
#include <nlohmann/json.hpp>

namespace tachy::io {
namespace {

namespace base64 = boost::beast::detail::base64;

constexpr size_t kMaxBytes = 4096;

// Whether it can move the cursor, end the line, or show what follows it in another order.
bool is_control(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP ||
         (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (result.size() >= kMaxBytes) return result + "...";
    int32_t code = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    const bool is_kept = length > 0 && !is_control(code);
    result += is_kept ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(is_kept ? length : 1);
  }
  return result;
}

std::string to_base64(std::string_view bytes) {
  std::string text(base64::encoded_size(bytes.size()), '\0');
  base64::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const auto [written, read] = base64::decode(bytes.data(), text.data(), text.size());
  bytes.resize(written);
  return text.find_first_not_of('=', read) == std::string_view::npos ? std::optional(std::move(bytes)) : std::nullopt;
}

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
