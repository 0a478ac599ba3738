#include "io/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "core/error.h"

namespace tachy::io {
namespace {

PCRE2_SPTR bytes_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string explain(int status) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(status, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
  // PCRE2's \s also takes the Mongolian vowel separator, which Unicode no longer counts as a space.
  std::string own;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view next = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    own += next == "\\s" ? "\\p{White_Space}" : next == "\\S" ? "\\P{White_Space}" : next;
    i += next.size() - 1;
  }
  return {own, PCRE2_UCP};
}

Pattern Pattern::literal(std::string_view text) { return {text, PCRE2_LITERAL}; }

Pattern::Pattern(std::string_view expression, uint32_t options) {
  int status = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(bytes_of(expression), expression.size(), options | PCRE2_UTF, &status, &offset, nullptr),
              pcre2_code_free);
  if (!code_) throw Error("the pattern '{:.200}' is not valid: {}", expression, explain(status));
}

std::vector<std::string_view> Pattern::matches(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  const size_t* ends = pcre2_get_ovector_pointer(match.get());
  std::vector<std::string_view> found;
  for (size_t start = 0; start < text.size(); start = ends[1]) {
    const int status = pcre2_match(code_.get(), bytes_of(text), text.size(), start, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                                   match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) throw Error("the tokenizer cannot split this text: {}", explain(status));
    found.push_back(text.substr(ends[0], ends[1] - ends[0]));
  }
  return found;
}

}  // namespace tachy::io
