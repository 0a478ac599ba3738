#include "tasks/chat/grammar/notation.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace tachy::grammar {
namespace {

constexpr char32_t kLastCharacter = 0x10FFFF;
// Without a limit, a model that may not say what it wants can write spaces for ever.
constexpr uint32_t kLongestIndent = 40;

Term one_of(Terms& terms, std::string_view bytes) {
  std::vector<Term> choices;
  for (const uint8_t byte : bytes) choices.push_back(terms.symbol(byte));
  return terms.either(choices);
}

// Surrogates come in pairs.
Term needless_escape(Terms& terms) {
  const Term hex = one_of(terms, "0123456789abcdefABCDEF");
  const auto unit = [&](std::string_view first, std::string_view second) {
    return terms.sequence({terms.literal("\\u"), one_of(terms, first), one_of(terms, second), hex, hex});
  };
  return terms.either({terms.literal("\\/"), unit("0123456789abcefABCEF", "0123456789abcdefABCDEF"),
                       unit("dD", "01234567"), terms.sequence({unit("dD", "89abAB"), unit("dD", "cdefCDEF")})});
}

}  // namespace

Characters complement(Characters set) {
  std::ranges::sort(set);
  Characters rest;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

Characters spaces() {
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

Notation::Notation(Terms& terms, Kind kind) : terms(terms), kind(kind) {
  any_spelling_ = character(complement({}));
  any_text_ = terms.repeat(any_spelling_);
  if (kind == Kind::json) {
    any_spelling_ = terms.either({any_spelling_, needless_escape(terms)});
    const Term line = terms.sequence({terms.symbol('\n'), terms.repeat(one_of(terms, " \t"), {0, kLongestIndent})});
    space_ = terms.either({kEmpty, terms.symbol(' '), line});
  } else {
    Characters unfit = spaces();
    unfit.insert(unfit.end(), {{0, 0x1F}, {0x7F, 0x9F}});
    for (const char mark : std::string_view(R"({}[],:"'<\)")) unfit.emplace_back(mark, mark);
    const Term word = terms.repeat(character(complement(unfit)), {.least = 1});
    bare_key_ = terms.sequence({word, terms.repeat(terms.sequence({terms.symbol(' '), word}))});
  }
  comma_ = terms.sequence({terms.symbol(','), space_});
}

// Splits the range until each byte of the encoding ranges independently of the others.
Term Notation::utf8(char32_t first, char32_t last) {
  const auto split_after = [&](char32_t end) { return terms.either({utf8(first, end), utf8(end + 1, last)}); };
  if (first > last) return kNothing;
  if (last < 0x80) return terms.range(first, last);
  for (const char32_t end : {0x7F, 0x7FF, 0xD7FF, 0xDFFF, 0xFFFF}) {
    if (first <= end && end < last) return split_after(end);
  }
  if (first >= 0xD800 && last <= 0xDFFF) return kNothing;
  for (const char32_t low : {0x3F, 0xFFF, 0x3FFFF}) {
    if ((first | low) == (last | low)) break;
    if ((first & low) != 0) return split_after(first | low);
    if ((last & low) != low) return split_after((last & ~low) - 1);
  }
  std::array<uint8_t, 4> from{};
  std::array<uint8_t, 4> to{};
  utf8proc_encode_char(static_cast<int32_t>(first), from.data());
  std::vector<Term> bytes(utf8proc_encode_char(static_cast<int32_t>(last), to.data()));
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = terms.range(from[i], to[i]);
  return terms.sequence(bytes);
}

Term Notation::character(const Characters& set) {
  std::vector<Term> choices;
  for (auto [first, last] : set) {
    for (char32_t c = first; kind == Kind::json && c <= std::min<char32_t>(last, '\\'); ++c) {
      if (c >= ' ' && c != '"' && c != '\\') continue;
      choices.insert(choices.end(), {c > first ? utf8(first, c - 1) : kNothing, text(std::string(1, c))});
      first = c + 1;
    }
    choices.push_back(utf8(first, last));
  }
  return terms.either(choices);
}

Term Notation::text(std::string_view utf8) {
  if (kind == Kind::gemma) return terms.literal(utf8);
  const std::string quoted = io::json_string(utf8);
  return terms.literal(std::string_view(quoted).substr(1, quoted.size() - 2));
}

Term Notation::text_of_length(Count length) { return terms.repeat(any_spelling_, length); }

Term Notation::string(Term text) {
  if (kind == Kind::json) return terms.sequence({terms.symbol('"'), text, terms.symbol('"')});
  // A call is read as text, in which ordinary tokens that spell the quotation mark would end the string.
  const Term spells_quote = terms.sequence({any_text_, terms.literal(kGemmasQuote), any_text_});
  return terms.sequence({terms.symbol(kQuote), terms.without(text, spells_quote), terms.symbol(kQuote)});
}

Term Notation::key(Term text) {
  const Term name = terms.either({terms.both(text, bare_key_), string(terms.without(text, bare_key_))});
  return terms.sequence({name, terms.symbol(':'), kind == Kind::json ? terms.optional(terms.symbol(' ')) : kEmpty});
}

Term Notation::enclose(char open, Term inside, char close) {
  return terms.sequence({terms.symbol(open), space_, inside, space_, terms.symbol(close)});
}

Term Notation::constant(const io::Json& value) {
  if (value.is_string()) return string(text(value.string()));
  std::vector<Term> parts;
  const auto gap = [&] { return parts.empty() ? kEmpty : comma_; };
  if (value.is_list()) {
    for (const io::Json& item : value.items()) parts.insert(parts.end(), {gap(), constant(item)});
    return enclose('[', terms.sequence(parts), ']');
  }
  if (!value.is_object()) return terms.literal(value.text());
  for (const auto& [name, member] : value.members())
    parts.insert(parts.end(), {gap(), key(text(name)), constant(member)});
  return enclose('{', terms.sequence(parts), '}');
}

}  // namespace tachy::grammar
