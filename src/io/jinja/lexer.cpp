#include "io/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"

namespace tachy::io::jinja {
namespace {

constexpr size_t kLongestName = 200;  // So that looking one up counts as a step.

bool is_digit(char32_t character) { return character >= '0' && character <= '9'; }

bool starts_name(char32_t character) {
  return character == '_' || (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z');
}

// For text that starts with `{% WORD %}`, the size up to the end of the word. Otherwise zero.
size_t size_to_word(TextView text, TextView word) {
  if (!text.starts_with(U"{%")) return 0;
  const TextView inside = left_stripped(text.substr(text.starts_with(U"{%-") || text.starts_with(U"{%+") ? 3 : 2));
  if (!inside.starts_with(word)) return 0;
  const TextView end = left_stripped(inside.substr(word.size()));
  const bool ends = end.starts_with(U"%}") || end.starts_with(U"-%}") || end.starts_with(U"+%}");
  return ends ? text.size() - end.size() : 0;
}

}  // namespace

Lexer::Lexer(std::string_view source)
    : source_(replaced(replaced(plain(source), U"\r\n", U"\n", -1), U"\r", U"\n", -1)) {
  if (source_.ends_with(U'\n')) source_.pop_back();
}

Token Lexer::next() {
  if (!tag_end_.empty()) skip_spaces();
  line_ += static_cast<int>(std::ranges::count(TextView(source_).substr(counted_, at_ - counted_), U'\n'));
  counted_ = at_;
  return tag_end_.empty() ? between_tags() : inside_tag();
}

char32_t Lexer::peek(size_t ahead) const { return at_ + ahead < source_.size() ? source_[at_ + ahead] : 0; }

bool Lexer::skip(TextView text) {
  if (!rest().starts_with(text)) return false;
  at_ += text.size();
  return true;
}

void Lexer::skip_spaces() { at_ = source_.size() - left_stripped(rest()).size(); }

// A minus strips the white space that follows. A statement or a comment also takes one line break, unless it has a
// plus.
bool Lexer::skip_end_of_tag(TextView end) {
  const bool is_output = end == U"}}";
  const char32_t sign = peek() == '-' || (peek() == '+' && !is_output) ? peek() : 0;
  if (!rest().substr(sign == 0 ? 0 : 1).starts_with(end)) return false;
  at_ += end.size() + (sign == 0 ? 0 : 1);
  if (sign == '-') skip_spaces();
  if (sign == 0 && !is_output) skip(U"\n");
  return true;
}

// A minus strips the white space before a tag. A statement or a comment also takes its indentation, unless it has a
// plus.
Token Lexer::data_before(size_t tag) {
  TextView data = TextView(source_).substr(at_, tag - at_);
  const size_t line_start = data.rfind(U'\n') + 1;
  const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
  at_ = tag;
  if (peek(2) == '-') {
    data = right_stripped(data);
  } else if (!rest().empty() && peek(1) != '{' && peek(2) != '+' && starts_line) {
    if (left_stripped(data.substr(line_start)).empty()) data = data.substr(0, line_start);
  }
  return {Token::Kind::data, to_utf8(data)};
}

Token Lexer::between_tags() {
  if (rest().empty()) return {};
  size_t ahead = 0;
  while (ahead < rest().size() && !(peek(ahead) == '{' && TextView(U"{%#").find(peek(ahead + 1)) != kNowhere)) ++ahead;
  if (ahead > 0) return data_before(at_ + ahead);
  if (size_to_word(rest(), U"raw") > 0) return raw_block();

  const char32_t second = peek(1);
  at_ += peek(2) == '-' || peek(2) == '+' ? 3 : 2;
  if (second != '#') {
    tag_end_ = second == '{' ? U"}}" : U"%}";
    return {Token::Kind::symbol, second == '{' ? "{{" : "{%"};
  }
  for (; !skip_end_of_tag(U"#}"); ++at_) {
    if (rest().empty()) throw Error("a comment is not closed");
  }
  return {Token::Kind::data};
}

Token Lexer::raw_block() {
  at_ += size_to_word(rest(), U"raw");
  if (!skip(U"%}")) skip_end_of_tag(U"%}");  // This one tag keeps its line break.
  size_t ahead = 0;
  for (; size_to_word(rest().substr(ahead), U"endraw") == 0; ++ahead) {
    if (ahead == rest().size()) throw Error("`raw` lacks its `endraw`");
  }
  Token data = data_before(at_ + ahead);
  at_ += size_to_word(rest(), U"endraw");
  skip_end_of_tag(U"%}");
  return data;
}

Token Lexer::inside_tag() {
  if (rest().empty()) return {};
  if (open_brackets_ == 0 && skip_end_of_tag(tag_end_)) {
    return {Token::Kind::symbol, to_utf8(std::exchange(tag_end_, {}))};
  }
  if (is_digit(peek())) return number();
  if (peek() == '"' || peek() == '\'') return string();
  const TextView start = rest();
  while (starts_name(peek()) || is_digit(peek())) ++at_;
  if (start.size() - rest().size() > kLongestName) throw Error("a name has more than {} characters", kLongestName);
  if (rest().size() < start.size()) return {Token::Kind::name, to_utf8(start.substr(0, start.size() - rest().size()))};

  for (const TextView pair : {U"//", U"**", U"==", U"!=", U"<=", U">="}) {
    if (skip(pair)) return {Token::Kind::symbol, to_utf8(pair)};
  }
  const auto is_among = [&](TextView symbols) { return symbols.find(start[0]) != kNowhere; };
  const std::string symbol = to_utf8(start.substr(0, 1));
  if (!is_among(U"+-*/%~<>=.:|,([{}])"))
    throw Error("the character '{}' cannot stand in a tag, outside a string", symbol);
  open_brackets_ += is_among(U"([{") ? 1 : is_among(U")]}") ? -1 : 0;
  ++at_;
  return {Token::Kind::symbol, symbol};
}

Token Lexer::number() {
  const bool is_index = source_[at_ - 1] == '.';  // As in `rows.0.1`.
  Token token{Token::Kind::integer};
  const auto take = [&](size_t prefix) {
    token.text += to_utf8(rest().substr(0, prefix));
    for (at_ += prefix; is_digit(peek()) || (peek() == '_' && is_digit(peek(1))); ++at_) {
      if (peek() != '_') token.text += static_cast<char>(peek());
    }
    if (prefix > 0) token.kind = Token::Kind::real;
  };
  take(0);
  if (is_index) return token;
  if (peek() == '.' && is_digit(peek(1))) take(1);
  const size_t exponent = peek(1) == '+' || peek(1) == '-' ? 2 : 1;
  if ((peek() == 'e' || peek() == 'E') && is_digit(peek(exponent))) take(exponent);
  return token;
}

Token Lexer::string() {
  const char32_t quote = source_[at_++];
  Text text;
  while (!skip({&quote, 1})) {
    if (rest().empty()) throw Error("a string is not closed");
    if (skip(U"\\")) {
      add_escaped(text);
    } else {
      text += source_[at_++];
    }
  }
  return {Token::Kind::string, to_utf8(text)};
}

// Python's escapes, after their backslash.
void Lexer::add_escaped(Text& text) {
  if (skip(U"\n")) return;
  if (const size_t simple = TextView(U"\\'\"abfnrtv").find(peek()); simple != kNowhere) {
    text += TextView(U"\\'\"\a\b\f\n\r\t\v")[simple];
    ++at_;
    return;
  }
  if (peek() == 'N' || peek() > 0x7F) throw Error("the escape \\{} is not supported", to_utf8(rest().substr(0, 1)));
  const size_t hex_digits = skip(U"x") ? 2 : skip(U"u") ? 4 : skip(U"U") ? 8 : 0;
  const std::string digits = to_utf8(rest().substr(0, hex_digits > 0 ? hex_digits : 3));
  uint32_t code = '\\';  // Any other escape keeps its backslash.
  const size_t size =
      std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits > 0 ? 16 : 8).ptr - digits.data();
  if (size < hex_digits || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    throw Error("an escape has the digits '{}', which name no character", digits);
  }
  at_ += size;
  text += static_cast<char32_t>(code);
}

}  // namespace tachy::io::jinja
