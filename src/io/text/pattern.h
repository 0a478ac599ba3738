// A regular expression of a `tokenizer.json`, which is written for Oniguruma.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace tachy::io {

class Pattern {
 public:
  // Throws if it is not valid.
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);

  // Those that are not empty, in order. `text` must be UTF-8.
  [[nodiscard]] std::vector<std::string_view> matches(std::string_view text) const;

 private:
  Pattern(std::string_view expression, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace tachy::io
