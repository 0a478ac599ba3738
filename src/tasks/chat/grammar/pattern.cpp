#include "tasks/chat/grammar/pattern.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

namespace tachy::grammar {
namespace {

constexpr size_t kLongestPattern = 4096;
constexpr int kDeepestGroup = 32;

struct Regex {
  enum class Kind : uint8_t { plain, sequence, either, start, end, ahead, not_ahead };

  Kind kind = Kind::plain;
  Term term = kEmpty;  // Of a plain one, which has no anchor or lookahead, and so does not depend on what surrounds it.
  std::vector<Regex> parts;
};

class RegexReader {
 public:
  // Errors name `source`.
  RegexReader(std::string_view text, const io::Json& source, Notation& notation)
      : rest_(text), source_(source), notation_(notation), terms_(notation.terms) {}

  Term read() {
    if (rest_.size() > kLongestPattern) throw refusal(fmt::format("more than {} bytes", kLongestPattern));
    const Regex regex = alternatives(0);
    if (!rest_.empty()) throw refusal("an unmatched parenthesis");
    const Term any = notation_.any_text();
    const Term later = terms_.sequence({notation_.character(complement({})), any, followed_by(regex, any, false)});
    return terms_.either({followed_by(regex, any, true), later});
  }

 private:
  using enum Regex::Kind;

  [[nodiscard]] Error refusal(std::string_view fault) const {
    return source_.unexpected(fmt::format("a regular expression without {}", fault));
  }

  // `next` is the whole rest of the text, which anchors and lookaheads restrict.
  Term followed_by(const Regex& regex, Term next, bool is_at_start) {
    std::vector<Term> choices;
    switch (regex.kind) {
      case plain: return terms_.sequence({regex.term, next});
      case start: return is_at_start ? next : kNothing;
      case end: return terms_.matches_empty(next) ? kEmpty : kNothing;
      case ahead: return terms_.both(next, followed_by(regex.parts[0], notation_.any_text(), is_at_start));
      case not_ahead: return terms_.without(next, followed_by(regex.parts[0], notation_.any_text(), is_at_start));
      case either:
        for (const Regex& part : regex.parts) choices.push_back(followed_by(part, next, is_at_start));
        return terms_.either(choices);
      case sequence:
        for (const Regex& part : std::views::reverse(regex.parts)) next = followed_by(part, next, is_at_start);
    }
    return next;
  }

  bool take(std::string_view text) {
    const bool is_there = rest_.starts_with(text);
    if (is_there) rest_.remove_prefix(text.size());
    return is_there;
  }

  char32_t take_character() {
    if (rest_.empty()) throw refusal("an unfinished class or escape");
    int32_t character = 0;
    rest_.remove_prefix(
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(rest_.data()), std::ssize(rest_), &character));
    return character;
  }

  std::optional<uint32_t> take_number(int base = 10, size_t digits = 9) {
    const std::string_view text = rest_.substr(0, digits);
    uint32_t number = 0;
    const size_t size = std::from_chars(text.data(), text.data() + text.size(), number, base).ptr - text.data();
    rest_.remove_prefix(size);
    return size == 0 || (base == 16 && size < digits) ? std::nullopt : std::optional(number);
  }

  Regex group(Regex::Kind kind, std::vector<Regex> parts) {
    std::vector<Term> terms;
    for (const Regex& part : parts) {
      if (part.kind != plain) return {.kind = kind, .parts = std::move(parts)};
      terms.push_back(part.term);
    }
    return {.term = kind == sequence ? terms_.sequence(terms) : terms_.either(terms)};
  }

  Regex alternatives(int depth) {
    if (depth > kDeepestGroup) throw refusal(fmt::format("more than {} nested groups", kDeepestGroup));
    const bool is_first = is_first_;
    bool all_are_empty = true;
    std::vector<Regex> choices;
    do {
      is_first_ = is_first;
      std::vector<Regex> parts;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') parts.push_back(repeated(atom(depth)));
      choices.push_back(group(sequence, std::move(parts)));
      all_are_empty = all_are_empty && is_first_;
    } while (take("|"));
    is_first_ = all_are_empty;
    return group(either, std::move(choices));
  }

  Regex atom(int depth) {
    if (take("^")) return is_first_ ? Regex{start} : throw refusal("a ^ after its start");
    if (take("$")) return {end};
    if (take("(")) return parenthesis(depth);
    if (take_count()) throw refusal("a quantifier that repeats nothing");
    is_first_ = false;
    if (take(".")) return {.term = notation_.character(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}))};
    return {.term = notation_.character(take("[") ? bracket() : characters())};
  }

  Regex parenthesis(int depth) {
    const Regex::Kind kind = take("?=") ? ahead : take("?!") ? not_ahead : plain;
    if (kind == plain && (take("?<") || take("?P<"))) {
      const size_t name = rest_.find_first_of("=!>");
      if (name == std::string_view::npos || rest_[name] != '>') throw refusal("lookbehind");
      rest_.remove_prefix(name + 1);
    } else if (kind == plain && !take("?:") && take("?")) {
      throw refusal("flags");
    }
    const bool is_first = is_first_;
    Regex inside = alternatives(depth + 1);
    if (!take(")")) throw refusal("an unmatched parenthesis");
    if (kind == plain) return inside;
    is_first_ = is_first;
    return {.kind = kind, .parts = {std::move(inside)}};
  }

  std::optional<Count> take_count() {
    if (take("*")) return Count{};
    if (take("+")) return Count{.least = 1};
    if (take("?")) return Count{.most = 1};
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> least = take_number();
    const std::optional<uint32_t> most = take(",") ? take_number() : least;
    if (!least || !take("}")) throw refusal("a brace that is neither escaped nor a quantifier");
    return Count{*least, most.value_or(Count::kUnlimited)};
  }

  Regex repeated(Regex regex) {
    const std::optional<Count> count = take_count();
    if (!count) return regex;
    take("?");  // A lazy quantifier matches the same texts.
    if (regex.kind == plain) return {.term = terms_.repeat(regex.term, *count)};
    if (count->least != 0 || count->most != 1) throw refusal("a repeated anchor or lookahead");
    return {.kind = either, .parts = {Regex{}, std::move(regex)}};
  }

  Characters bracket() {
    const bool is_negated = take("^");
    const auto is_single = [](const Characters& set) { return set.size() == 1 && set[0].first == set[0].second; };
    Characters all;
    while (!take("]")) {
      if (rest_.starts_with("[:")) throw refusal("POSIX classes");
      Characters set = characters();
      if (is_single(set) && !rest_.starts_with("-]") && take("-")) {
        const Characters last = characters();
        if (!is_single(last) || last[0].first < set[0].first) throw refusal("an invalid range");
        set[0].second = last[0].first;
      }
      all.insert(all.end(), set.begin(), set.end());
    }
    return is_negated ? complement(all) : all;
  }

  // One character, or an escape for several.
  Characters characters() {
    const auto only = [](char32_t character) { return Characters{{character, character}}; };
    if (!take("\\")) return only(take_character());
    const char32_t letter = take_character();
    if (letter > 0x7F || std::isalnum(static_cast<int>(letter)) == 0) return only(letter);
    if (const size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::string::npos) return only('\t' + at);
    if (letter == 'x' || letter == 'u') {
      const std::optional<uint32_t> code = take_number(16, letter == 'x' ? 2 : 4);
      if (code) return only(*code);
    }
    static const std::map<char32_t, Characters> kClasses{
        {'d', {{'0', '9'}}}, {'s', spaces()}, {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}}};
    const auto named = kClasses.find(std::tolower(static_cast<int>(letter)));
    if (named == kClasses.end()) throw refusal(fmt::format("\\{}", static_cast<char>(letter)));
    return named->first == letter ? named->second : complement(named->second);
  }

  std::string_view rest_;
  const io::Json& source_;
  Notation& notation_;
  Terms& terms_;
  bool is_first_ = true;  // Whether no character can come before the rest.
};

// Each is a part of what its standard allows, chosen so that the usual libraries accept all of it.
std::map<std::string, std::string> format_patterns() {
  const std::string date =
      R"((?!0000)(\d{4}-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8])))"
      R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string hours = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,6}M(\d{1,6}D)?)?|\d{1,6}M(\d{1,6}D)?|\d{1,6}D))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,48}[a-zA-Z0-9])?";
  const std::string host = fmt::format(R"({0}(\.{0}){{0,4}})", label);
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string path = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
  };
  std::map<std::string, std::string> patterns{
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", fmt::format(R"(P({0}({1})?|{1}|\d{{1,6}}W))", days, hours)},
      {"hostname", host},
      {"email", fmt::format(R"((?=[^@]{{1,64}}@)[\w+'-]+(\.[\w+'-]+)*@({}\.){{1,4}}[a-zA-Z]{{2,24}})", label)},
      {"ipv4", fmt::format(R"({0}(\.{0}){{3}})", octet)},
      {"ipv6", fmt::format("{0}(:{0}){{7}}|(?=[^:]*(:[^:]*){{2,7}}$)({0}(:{0})*)?::({0}(:{0})*)?", "[0-9a-fA-F]{1,4}")},
      {"uri",
       fmt::format(
           R"([a-z][a-z0-9+.-]{{0,15}}:(//{0}(:\d{{1,5}})?(/{1}*)*|{1}+(/{1}*)*)(\?({1}|[/?])*)?(#({1}|[/?])*)?)", host,
           path)},
      {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")}};
  // The rest are pydantic's.
  for (const char* version : {"1", "3", "4", "5", "6", "7", "8"}) {
    patterns[std::string("uuid") + version] = uuid(version, "[89abAB]");
  }
  for (const char* hint : {"binary", "directory-path", "file-path", "password", "path"}) patterns[hint] = "[^]*";
  return patterns;
}

}  // namespace

Term pattern_term(const io::Json& pattern, Notation& notation) {
  const std::string text = pattern.string();
  return RegexReader(text, pattern, notation).read();
}

Term format_term(const io::Json& format, Notation& notation) {
  static const std::map<std::string, std::string> kPatterns = format_patterns();
  const auto known = kPatterns.find(format.string());
  if (known == kPatterns.end()) {
    throw format.unexpected(fmt::format("one that can be enforced: {}", fmt::join(std::views::keys(kPatterns), ", ")));
  }
  const std::string text = "^(" + known->second + ")$";
  return RegexReader(text, format, notation).read();
}

}  // namespace tachy::grammar
