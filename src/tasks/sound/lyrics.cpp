#include "tasks/sound/lyrics.h"

#include <utf8proc.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cstdlib>
#include <memory>
#include <ranges>

#include "engine/request/fields.h"
#include "io/text/spaces.h"

namespace tachy::sound {
namespace {

std::string to_utf8(std::string_view bytes, std::string_view name) {
  const bool is_big_endian = bytes.starts_with("\xFE\xFF");
  if (!is_big_endian && !bytes.starts_with("\xFF\xFE")) return std::string(bytes);
  std::u16string units(bytes.size() / 2, 0);
  for (size_t i = 0; i < 2 * units.size(); ++i) {
    units[i / 2] |= static_cast<uint8_t>(bytes[i]) << ((i % 2 == 0) == is_big_endian ? 8 : 0);
  }
  try {
    if (bytes.size() % 2 != 0) throw boost::locale::conv::conversion_error();
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    throw Error("{} is damaged UTF-16; save the lyrics as UTF-8", name);
  }
}

// Every kind of space becomes the plain one, except the ideographic space, which Chinese and Japanese lyrics are
// written with. What does not show becomes a zero, which the caller drops. Joiners stay, as Persian and emoji need
// them.
utf8proc_int32_t as_shown(utf8proc_int32_t code, void* /*data*/) {
  const auto is_among = [&](std::u32string_view codes) { return codes.find(code) != std::u32string_view::npos; };
  if (code == '\t' || (utf8proc_category(code) == UTF8PROC_CATEGORY_ZS && code != U'\u3000')) return ' ';
  if (is_among(U"\x1A\u00AD\u200B\u200E\u200F\u2060\uFEFF")) return 0;
  return is_among(U"\v\f\u2028\u2029") ? '\n' : code;
}

std::string normalised(const std::string& text, std::string_view name) {
  utf8proc_uint8_t* mapped = nullptr;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_NLF2LF);
  const utf8proc_ssize_t size = utf8proc_map_custom(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                                    std::ssize(text), &mapped, options, as_shown, nullptr);
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) throw Error("{} is not UTF-8; save the lyrics in that encoding", name);
  std::string shown(mapped, mapped + size);
  std::erase(shown, '\0');
  return shown;
}

}  // namespace

std::string clean_lyrics(std::string_view bytes, std::string_view name) {
  if (bytes.size() > kMaxPromptBytes) {
    throw Error("{} has {} bytes; expected lyrics of at most {}", name, bytes.size(), kMaxPromptBytes);
  }
  std::string text = to_utf8(bytes, name);
  // Word breaks a line with a vertical tab, and DOS ended a file with 0x1A.
  const auto is_control = [](uint8_t byte) { return byte < ' ' && (byte < '\t' || byte > '\r') && byte != 0x1A; };
  if (std::ranges::any_of(text, is_control) || text.starts_with("{\\rtf") || text.starts_with("%PDF")) {
    throw Error("{} is not plain text; save the lyrics as a text file in UTF-8", name);
  }
  text = normalised(text, name);
  const auto are_spaces = [](char first, char second) { return first == ' ' && second == ' '; };
  text.erase(std::ranges::unique(text, are_spaces).begin(), text.end());
  std::string clean;
  for (const auto line : std::views::split(text, '\n')) {
    clean += io::trimmed({line.begin(), line.end()});
    if (!clean.ends_with("\n\n")) clean += '\n';
  }
  return std::string(io::trimmed(clean));
}

}  // namespace tachy::sound
