#include "models/moss_sound/prompt.h"

#include <utf8proc.h>

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <charconv>
#include <cstdlib>
#include <map>
#include <memory>

#include "io/text/spaces.h"

namespace tachy::moss_sound {
namespace {

using boost::locale::conv::utf_to_utf;

// `ranges` holds the first and the last character of each.
bool is_within(char32_t code, std::u32string_view ranges) {
  for (size_t i = 0; i < ranges.size(); i += 2) {
    if (ranges[i] <= code && code <= ranges[i + 1]) return true;
  }
  return false;
}

// `form` is one of utf8proc's normal forms.
std::string in_form(utf8proc_uint8_t* (*form)(const utf8proc_uint8_t*), const std::string& text) {
  const std::unique_ptr<void, void (*)(void*)> made(form(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())),
                                                    std::free);
  if (!made) throw std::bad_alloc();
  return static_cast<const char*>(made.get());
}

// What stands between an entity's & and its semicolon. Gives 0 for a name that is not among these few.
char32_t entity_code(std::string_view name) {
  static const std::map<std::string_view, char32_t> kNamed{{"amp", '&'},  {"lt", '<'},    {"gt", '>'},
                                                           {"quot", '"'}, {"apos", '\''}, {"nbsp", ' '}};
  if (!name.starts_with('#')) return kNamed.contains(name) ? kNamed.at(name) : 0;
  const bool is_hex = name.starts_with("#x") || name.starts_with("#X");
  name.remove_prefix(is_hex ? 2 : 1);
  uint32_t code = 0;
  const char* end = std::from_chars(name.data(), name.data() + name.size(), code, is_hex ? 16 : 10).ptr;
  return end == name.data() + name.size() && is_within(code, U" ~\u00A0\uD7FF\uE000\U0010FFFF") ? code : 0;
}

// It looks back from each semicolon, so that text that was escaped twice is decoded too.
std::string without_entities(std::string_view text) {
  constexpr size_t kLongest = 10;
  std::string plain;
  for (const char letter : text) {
    const std::string_view tail = std::string_view(plain).substr(plain.size() - std::min(plain.size(), kLongest));
    const size_t at = letter == ';' ? tail.rfind('&') : std::string_view::npos;
    const char32_t code = at == std::string_view::npos ? 0 : entity_code(tail.substr(at + 1));
    if (code != 0) plain.resize(plain.size() - tail.size() + at);
    plain += code == 0 ? std::string(1, letter) : utf_to_utf<char>(std::u32string(1, code));
  }
  return plain;
}

}  // namespace

std::string clean_prompt(std::string_view text) {
  constexpr std::u32string_view kControls = U"\x01\x08\v\v\x0E\x1F\x7F\x7F\u206A\u206F\uFEFF\uFEFF\uFFF9\uFFFC";
  constexpr std::u32string_view kLigaturesAndWideForms =
      U"\u0132\u0133\u0149\u0149\u01C4\u01CC\u01F1\u01F3\uFB00\uFB06\uFF01\uFFEF";
  std::string plain;
  for (const char32_t code : utf_to_utf<char32_t>(without_entities(text))) {
    if (code == 0 || is_within(code, kControls)) continue;
    const std::string letter = utf_to_utf<char>(std::u32string(1, code));
    plain += is_within(code, kLigaturesAndWideForms) ? in_form(utf8proc_NFKC, letter) : letter;
  }
  std::string clean;
  for (const char32_t code : utf_to_utf<char32_t>(plain)) {
    std::string letter = utf_to_utf<char>(std::u32string(1, code));
    if (is_within(code, U"\u02BC\u02BC\u2018\u201B")) letter = "'";
    if (is_within(code, U"\u201C\u201F")) letter = "\"";
    if (io::trimmed(letter).empty()) letter = clean.ends_with(' ') ? "" : " ";
    clean += letter;
  }
  return in_form(utf8proc_NFC, std::string(io::trimmed(clean)));
}

}  // namespace tachy::moss_sound
