// Python's strings, in which every character also remembers whether the template's author wrote it.
//
// The mark is a spare bit of the character, so it survives any slicing and joining. Only marked text may spell a
// control token. Use `compare` and `find`, which ignore the mark, and not the string's own members.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/jinja/budget.h"

namespace tachy::io::jinja {

using Text = std::basic_string<char32_t, std::char_traits<char32_t>, Metered<char32_t>>;
using TextView = std::u32string_view;

inline constexpr char32_t kMarkup = 1U << 31U;
inline constexpr size_t kNowhere = TextView::npos;

constexpr char32_t code_of(char32_t character) { return character & ~kMarkup; }
constexpr char32_t mark_of(char32_t character) { return character & kMarkup; }

// Both throw unless the bytes are UTF-8.
Text plain(std::string_view utf8);
Text markup(std::string_view utf8);
std::string to_utf8(TextView text);

// Negative, zero or positive, by code points.
int compare(TextView a, TextView b);
size_t find(TextView text, TextView part, size_t from = 0);
// With a negative count, everywhere.
Text replaced(TextView text, TextView old, TextView with, int64_t count);

bool is_space(char32_t character);
bool is_printable(char32_t character);
// Without `characters`, they strip white space.
TextView left_stripped(TextView text, std::optional<TextView> characters = {});
TextView right_stripped(TextView text, std::optional<TextView> characters = {});

Text upper_case(TextView text);
Text lower_case(TextView text);
Text capitalized(TextView text);
bool has_case(char32_t character);

}  // namespace tachy::io::jinja
