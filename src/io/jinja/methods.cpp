// The methods of Python's strings and dicts that templates call.
#include <algorithm>

#include "io/jinja/builtins.h"

namespace tachy::io::jinja {
namespace {

std::optional<TextView> text_or_none(const Value& value) {
  return value.is<None>() ? std::nullopt : std::optional(value.text());
}

// At most `cuts` times, unless that is negative.
Items split(TextView text, std::optional<TextView> separator, Integer cuts) {
  if (separator && separator->empty()) throw Error("the separator is empty");
  Items parts;
  if (!separator) text = left_stripped(text);
  for (; cuts != 0; --cuts) {
    const size_t end = separator ? find(text, *separator) : std::ranges::find_if(text, is_space) - text.begin();
    if (end >= text.size()) break;
    parts.emplace_back(Text(text.substr(0, end)));
    text = separator ? text.substr(end + separator->size()) : left_stripped(text.substr(end));
  }
  if (separator || !text.empty()) parts.emplace_back(Text(text));
  return parts;
}

Text backwards(TextView text) { return {text.rbegin(), text.rend()}; }

Value split_from_end(const Value& subject, const Arguments& arguments) {
  const Value separator = arguments[0].is<None>() ? arguments[0] : backwards(arguments[0].text());
  Items parts = split(backwards(subject.text()), text_or_none(separator), arguments[1].integer());
  std::ranges::reverse(parts);
  for (Value& part : parts) part = backwards(part.text());
  return Value::list(std::move(parts));
}

Value split_lines(const Value& subject, const Arguments& /*arguments*/) {
  constexpr TextView kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  const auto is_break = [&](char32_t character) { return kBreaks.find(code_of(character)) != kNowhere; };
  Items lines;
  for (TextView text = subject.text(); !text.empty();) {
    const size_t end = std::ranges::find_if(text, is_break) - text.begin();
    lines.emplace_back(Text(text.substr(0, end)));
    text.remove_prefix(std::min(text.size(), end + (compare(text.substr(end, 2), U"\r\n") == 0 ? 2 : 1)));
  }
  return Value::list(std::move(lines));
}

enum class End : uint8_t { first, last };

template <End kEnd>
bool has_at(TextView text, TextView part) {
  if (part.size() > text.size()) return false;
  return compare(text.substr(kEnd == End::first ? 0 : text.size() - part.size(), part.size()), part) == 0;
}

// The argument is a string, or a tuple of choices.
template <End kEnd>
Value has_affix(const Value& subject, const Arguments& arguments) {
  const auto matches = [&](const Value& affix) { return has_at<kEnd>(subject.text(), affix.text()); };
  const auto* choices = arguments[0].as<Sequence>();
  if (choices == nullptr || choices->kind != Sequence::Kind::tuple) return matches(arguments[0]);
  return std::ranges::any_of(arguments[0].elements(), matches);
}

template <End kEnd>
Value without_affix(const Value& subject, const Arguments& arguments) {
  const TextView text = subject.text();
  const size_t size = has_at<kEnd>(text, arguments[0].text()) ? arguments[0].length() : 0;
  return Text(text.substr(kEnd == End::first ? size : 0, text.size() - size));
}

Value position_of(const Value& subject, const Arguments& arguments) {
  const size_t at = find(subject.text(), arguments[0].text());
  return at == kNowhere ? Integer{-1} : Integer{at};
}

Value occurrences(const Value& subject, const Arguments& arguments) {
  if (subject.is<String>()) return Integer{split(subject.text(), arguments[0].text(), -1).size() - 1};
  if (!subject.is<Sequence>()) throw subject.unexpected("a string or a list");
  return Integer{
      std::ranges::count_if(subject.elements(), [&](const Value& item) { return equal(item, arguments[0]); })};
}

Value join_strings(const Value& subject, const Arguments& arguments) {
  Text joined;
  for (TextView gap; const Value& item : arguments[0].elements()) {
    joined.append(std::exchange(gap, subject.text())).append(item.text());
  }
  return joined;
}

Value title_case(const Value& subject, const Arguments& /*arguments*/) {
  Text title;
  for (TextView text = subject.text(); !text.empty();) {
    const size_t size = std::max<size_t>(std::ranges::find_if_not(text, has_case) - text.begin(), 1);
    title += capitalized(text.substr(0, size));
    text.remove_prefix(size);
  }
  return title;
}

Value view_of(const Value& dict, const auto& part_of) {
  Items items;
  for (const Member& member : dict.members()) items.push_back(part_of(member));
  return Value::list(std::move(items), Sequence::Kind::view);
}

Value get_member(const Value& subject, const Arguments& arguments) {
  const Value* member = find_member(subject.members(), arguments[0]);
  return member != nullptr ? *member : arguments[1];
}

Value replace_in(const Value& subject, const Arguments& arguments) {
  const auto count = static_cast<int64_t>(std::clamp<Integer>(arguments[2].integer(), -1, INT64_MAX));
  return replaced(subject.text(), arguments[0].text(), arguments[1].text(), count);
}

Value as_pair(const Member& member) { return Value::list({member.first, member.second}, Sequence::Kind::tuple); }

}  // namespace

const Builtin& method_named(std::string_view name) {
  using V = const Value&;
  using A = const Arguments&;
  static const std::vector<Builtin::Parameter> kCharacters{{"chars", None()}};
  static const std::vector<Builtin::Parameter> kCuts{{"sep", None()}, {"maxsplit", Integer{-1}}};
  static const std::vector<Builtin> kMethods{
      {"capitalize", {}, [](V v, A) -> Value { return capitalized(v.text()); }},
      {"count", {{"sub"}}, occurrences},
      {"endswith", {{"suffix"}}, has_affix<End::last>},
      {"find", {{"sub"}}, position_of},
      {"get", {{"key"}, {"default", None()}}, get_member},
      {"items", {}, [](V v, A) { return view_of(v, as_pair); }},
      {"join", {{"iterable"}}, join_strings},
      {"keys", {}, [](V v, A) { return view_of(v, [](const Member& member) { return member.first; }); }},
      {"lower", {}, [](V v, A) -> Value { return lower_case(v.text()); }},
      {"lstrip", kCharacters, [](V v, A a) -> Value { return Text(left_stripped(v.text(), text_or_none(a[0]))); }},
      {"removeprefix", {{"prefix"}}, without_affix<End::first>},
      {"removesuffix", {{"suffix"}}, without_affix<End::last>},
      {"replace", {{"old"}, {"new"}, {"count", Integer{-1}}}, replace_in},
      {"rsplit", kCuts, split_from_end},
      {"rstrip", kCharacters, [](V v, A a) -> Value { return Text(right_stripped(v.text(), text_or_none(a[0]))); }},
      {"split", kCuts, [](V v, A a) { return Value::list(split(v.text(), text_or_none(a[0]), a[1].integer())); }},
      {"splitlines", {}, split_lines},
      {"startswith", {{"prefix"}}, has_affix<End::first>},
      {"strip", kCharacters,
       [](V v, A a) -> Value {
         return Text(left_stripped(right_stripped(v.text(), text_or_none(a[0])), text_or_none(a[0])));
       }},
      {"title", {}, title_case},
      {"upper", {}, [](V v, A) -> Value { return upper_case(v.text()); }},
      {"values", {}, [](V v, A) { return view_of(v, [](const Member& member) { return member.second; }); }},
  };
  return builtin_named(kMethods, name, "method");
}

}  // namespace tachy::io::jinja
