// How values are spelt: in JSON, or in Gemma's notation, which has bare keys, no spaces, no escapes, and a control
// token for the quotation mark.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/json.h"
#include "tasks/chat/formats/format.h"
#include "tasks/chat/grammar/terms.h"

namespace tachy::grammar {

// Ranges of code points, with both ends.
using Characters = std::vector<std::pair<char32_t, char32_t>>;
Characters complement(Characters set);
// What JavaScript's \s matches.
Characters spaces();

inline constexpr std::string_view kGemmasQuote = R"(<|"|>)";

class Notation {
 public:
  using Kind = ChatFormat::Spelling::Notation;

  Notation(Terms& terms, Kind kind);

  // What stands inside a string. These spell each character in one way, so that one can be subtracted from another.
  Term character(const Characters& set);
  Term text(std::string_view utf8);
  [[nodiscard]] Term any_text() const { return any_text_; }
  // These characters may also be escaped without need.
  Term text_of_length(Count length);

  Term string(Term text);
  // A key with its colon.
  Term key(Term text);
  [[nodiscard]] Term comma() const { return comma_; }
  // Of an object or a list.
  Term enclose(char open, Term inside, char close);
  Term constant(const io::Json& value);

  Terms& terms;
  const Kind kind;

 private:
  Term utf8(char32_t first, char32_t last);

  Term space_ = kEmpty;
  Term comma_ = kNothing;
  Term any_text_ = kNothing;
  Term any_spelling_ = kNothing;  // Of a character.
  Term bare_key_ = kNothing;
};

}  // namespace tachy::grammar
