#include "models/moss_sound/prompt.h"

#include <utf8proc.h>

#include <boost/locale/encoding_utf.hpp>
#include <cstdlib>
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

}  // namespace

std::string clean_prompt(std::string_view text) {
  constexpr std::u32string_view kControls = U"\x01\x08\v\v\x0E\x1F\x7F\x7F\u206A\u206F\uFEFF\uFEFF\uFFF9\uFFFC";
  constexpr std::u32string_view kLigaturesAndWideForms =
      U"\u0132\u0133\u0149\u0149\u01C4\u01CC\u01F1\u01F3\uFB00\uFB06\uFF01\uFFEF";
  std::string plain;
  for (const char32_t code : utf_to_utf<char32_t>(std::string(text))) {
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
