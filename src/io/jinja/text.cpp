#include "io/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/error.h"

namespace tachy::io::jinja {
namespace {

utf8proc_category_t category_of(char32_t character) { return utf8proc_category(code_of(character)); }

// With the mark of the character that it replaces.
char32_t marked_as(char32_t original, int32_t code) { return static_cast<char32_t>(code) | mark_of(original); }

bool is_stripped(char32_t character, std::optional<TextView> characters) {
  return characters ? find(*characters, {&character, 1}) != kNowhere : is_space(character);
}

// A letter without a capital of its own, such as ß, becomes the capitals of the letters that it folds to.
void add_upper_case(Text& text, char32_t character) {
  std::array<int32_t, 4> folded{};
  int boundary = 0;
  auto count = utf8proc_decompose_char(code_of(character), folded.data(), folded.size(), UTF8PROC_CASEFOLD, &boundary);
  if (count < 2 || category_of(character) == UTF8PROC_CATEGORY_LU) {
    folded[0] = code_of(character);
    count = 1;
  }
  for (const int32_t letter : std::span(folded).first(count)) text += marked_as(character, utf8proc_toupper(letter));
}

// Lowers the characters from `start` on. A sigma's form depends on its neighbours.
void add_lower_case(Text& text, TextView whole, size_t start) {
  Budget::spend(whole.size());
  for (size_t at = start; at < whole.size(); ++at) {
    const char32_t code = code_of(whole[at]);
    const bool ends_word =
        code == U'Σ' && at > 0 && has_case(whole[at - 1]) && (at + 1 == whole.size() || !has_case(whole[at + 1]));
    text += marked_as(whole[at], utf8proc_tolower(ends_word ? U'ς' : code));
    if (code == U'İ') text += U'\u0307';  // It keeps its dot.
  }
}

}  // namespace

Text plain(std::string_view utf8) {
  Text text;
  text.reserve(utf8.size());
  for (int32_t code = 0; !utf8.empty(); text += static_cast<char32_t>(code)) {
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(utf8.data()), std::ssize(utf8), &code);
    if (size < 0) throw Error("the text is not UTF-8");
    utf8.remove_prefix(size);
  }
  return text;
}

Text markup(std::string_view utf8) {
  Text text = plain(utf8);
  for (char32_t& character : text) character |= kMarkup;
  return text;
}

std::string to_utf8(TextView text) {
  Budget::spend(text.size());
  std::string utf8;
  for (std::array<uint8_t, 4> bytes{}; const char32_t character : text) {
    utf8.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code_of(character), bytes.data()));
  }
  return utf8;
}

int compare(TextView a, TextView b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b, {}, code_of, code_of);
  Budget::scan(in_a - a.begin());
  if (in_a == a.end() || in_b == b.end()) return int{in_a != a.end()} - int{in_b != b.end()};
  return code_of(*in_a) < code_of(*in_b) ? -1 : 1;
}

size_t find(TextView text, TextView part, size_t from) {
  size_t at = from;
  for (; at + part.size() <= text.size(); ++at) {
    if (part.empty() || (code_of(text[at]) == code_of(part[0]) && compare(text.substr(at, part.size()), part) == 0)) {
      break;
    }
  }
  Budget::scan(at - from);
  return at + part.size() <= text.size() ? at : kNowhere;
}

Text replaced(TextView text, TextView old, TextView with, int64_t count) {
  Text result;
  size_t done = 0;
  // An empty text is found between any two characters.
  for (size_t at = find(text, old); at != kNowhere && count-- != 0; at = find(text, old, std::max(done, at + 1))) {
    result.append(text.substr(done, at - done)).append(with);
    done = at + old.size();
  }
  result += text.substr(done);
  return result;
}

bool is_space(char32_t character) {
  const char32_t code = code_of(character);
  if (code < 0xA0) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ') || code == 0x85;
  return category_of(code) >= UTF8PROC_CATEGORY_ZS && category_of(code) <= UTF8PROC_CATEGORY_ZP;
}

// Separators and control characters are the last categories.
bool is_printable(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return code_of(character) == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

TextView left_stripped(TextView text, std::optional<TextView> characters) {
  for (; !text.empty() && is_stripped(text.front(), characters); text.remove_prefix(1)) Budget::spend(1);
  return text;
}

TextView right_stripped(TextView text, std::optional<TextView> characters) {
  for (; !text.empty() && is_stripped(text.back(), characters); text.remove_suffix(1)) Budget::spend(1);
  return text;
}

Text upper_case(TextView text) {
  Budget::spend(text.size());
  Text result;
  for (const char32_t character : text) add_upper_case(result, character);
  return result;
}

Text lower_case(TextView text) {
  Text result;
  add_lower_case(result, text, 0);
  return result;
}

Text capitalized(TextView text) {
  if (text.empty()) return {};
  const Text capitals = upper_case(text.substr(0, 1));
  Text result(1, marked_as(text[0], utf8proc_totitle(code_of(capitals[0]))));
  add_lower_case(result, capitals, 1);
  add_lower_case(result, text, 1);
  return result;
}

bool has_case(char32_t character) {
  return category_of(character) >= UTF8PROC_CATEGORY_LU && category_of(character) <= UTF8PROC_CATEGORY_LT;
}

}  // namespace tachy::io::jinja
