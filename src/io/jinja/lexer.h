// Splits a template into tokens, as Jinja does with `trim_blocks` and `lstrip_blocks`.
#pragma once

#include <string>
#include <string_view>

#include "io/jinja/text.h"

namespace tachy::io::jinja {

struct Token {
  // Data is the text between tags. The tags' own brackets are symbols.
  enum class Kind : uint8_t { data, name, string, integer, real, symbol, end };

  Kind kind = Kind::end;
  std::string text;  // A string's is without its quotes and escapes.
};

class Lexer {
 public:
  // Throws unless the source is UTF-8.
  explicit Lexer(std::string_view source);

  Token next();
  // Where the last token starts.
  [[nodiscard]] int line() const { return line_; }

 private:
  [[nodiscard]] TextView rest() const { return TextView(source_).substr(at_); }
  [[nodiscard]] char32_t peek(size_t ahead = 0) const;
  bool skip(TextView text);
  void skip_spaces();
  bool skip_end_of_tag(TextView end);

  Token data_before(size_t tag);
  Token between_tags();
  Token raw_block();
  Token inside_tag();
  Token number();
  Token string();
  void add_escaped(Text& text);

  Text source_;
  size_t at_ = 0;
  TextView tag_end_;  // Empty between tags.
  int open_brackets_ = 0;
  int line_ = 1;
  size_t counted_ = 0;  // How far the lines have been.
};

}  // namespace tachy::io::jinja
