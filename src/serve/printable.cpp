#include "serve/printable.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>

namespace tachy::serve {
namespace {

constexpr size_t kMaxBytes = 4096;

// The length of the first character, or 0 if it is malformed or a control.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & 0x7FU >> length;
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array kLowest{0xA0U, 0x800U, 0x10000U};
  return code >= kLowest[length - 2] && code <= 0x10FFFF && (code < 0xD800 || code >= 0xE000) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (result.size() >= kMaxBytes) return result + "...";
    const size_t length = printable_length(text);
    result +=
        length > 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(length > 0 ? length : 1);
  }
  return result;
}

}  // namespace tachy::serve
