// Jinja's filters, with transformers' `tojson` in place of its own.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/jinja/builtins.h"
#include "io/jinja/operators.h"
#include "io/jinja/print.h"

namespace tachy::io::jinja {
namespace {

Value iterator_of(Items items) { return Value::list(std::move(items), Sequence::Kind::iterator); }

Value as_string(const Value& value) { return value.is<String>() ? value : printed(value); }

// Calls a string's method on whatever the subject prints as.
Value as_method(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Value string = as_string(subject);
  return String{method_named(name)(string, arguments).as<String>()->text, string.as<String>()->is_safe};
}

// `path` is none, an index, or names and indices between dots. A fallback replaces whatever is undefined on the way.
Value follow(Value value, const Value& path, const Value& fallback = None()) {
  const auto step = [&](const Value& key) {
    value = subscript(value, key);
    if (value.is<Undefined>() && !fallback.is<None>()) value = fallback;
  };
  if (!path.is<String>()) {
    if (!path.is<None>()) step(path);
    return value;
  }
  for (const Value& part : method_named("split")(path, {{Text(U".")}}).elements()) {
    const std::string name = to_utf8(part.text());
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), index);
    step(error == std::errc() && *end == '\0' ? Integer{index} : part);
  }
  return value;
}

Value key_of(const Value& item, const Value& is_case_sensitive, const Value& path) {
  const Value key = follow(item, path);
  return key.is<String>() && !is_case_sensitive.is_true() ? lower_case(key.text()) : key;
}

Value sorted(const Elements& items, const Value& is_reversed, const Value& is_case_sensitive, const Value& path) {
  if (path.is<String>() && find(path.text(), U",") != kNowhere) {
    throw Error("sorting by several attributes is not supported");
  }
  Members keyed;
  for (const Value& item : items) keyed.emplace_back(key_of(item, is_case_sensitive, path), item);
  // Equal keys need no order, so items that all lack the attribute stay as they are.
  const auto precedes = [&](const Value& a, const Value& b) {
    return !equal(a, b) && (is_reversed.is_true() ? less(b, a) : less(a, b));
  };
  std::ranges::stable_sort(keyed, precedes, &Member::first);
  Items result;
  for (const Member& member : keyed) result.push_back(member.second);
  return Value::list(std::move(result));
}

Elements pairs_of(const Value& dict) { return method_named("items")(dict, {}).elements(); }

Value sorted_dict(const Value& subject, const Arguments& arguments) {
  const std::string by = to_utf8(arguments[1].text());
  if (by != "key" && by != "value") throw Error("`dictsort` sorts by \"key\" or \"value\"");
  return sorted(pairs_of(subject), arguments[2], arguments[0], Integer{by == "value"});
}

template <bool kIsLargest>
Value extreme(const Value& subject, const Arguments& arguments) {
  return subscript(sorted(subject.elements(), kIsLargest, arguments[0], arguments[1]), Integer{0});
}

Value unique_items(const Value& subject, const Arguments& arguments) {
  Members seen;
  Items items;
  for (const Value& item : subject.elements()) {
    const Value key = key_of(item, arguments[0], arguments[1]);
    if (find_member(seen, key) != nullptr) continue;
    seen.emplace_back(key, None());
    items.push_back(item);
  }
  return iterator_of(std::move(items));
}

Arguments after(size_t count, const Arguments& arguments) {
  return {{arguments.positional.begin() + static_cast<ptrdiff_t>(count), arguments.positional.end()},
          arguments.keywords};
}

// As in Jinja, whatever is false has no items to map or select.
Elements elements_if_true(const Value& subject) { return (subject.is_true() ? subject : Value()).elements(); }

Value mapped(const Value& subject, const Arguments& arguments) {
  static const Builtin kByAttribute{"map",
                                    {{"attribute"}, {"default", None()}},
                                    [](const Value& v, const Arguments& a) { return follow(v, a[0], a[1]); }};
  const bool has_filter = !arguments.positional.empty();
  const Builtin& filter = has_filter ? filter_named(to_utf8(arguments[0].text())) : kByAttribute;
  // On a string, that would recurse once for each argument.
  if (has_filter && filter.run == mapped) throw Error("mapping `map` is not supported");
  Items items;
  for (const Value& item : elements_if_true(subject))
    items.push_back(filter(item, after(has_filter ? 1 : 0, arguments)));
  return iterator_of(std::move(items));
}

// The arguments are an attribute, if `kTestAt` is 1, and then perhaps a test with its own.
template <bool kKeeps, size_t kTestAt>
Value selected(const Value& subject, const Arguments& arguments) {
  const bool has_test = arguments.positional.size() > kTestAt;
  const Builtin* test = has_test ? &test_named(to_utf8(arguments[kTestAt].text())) : nullptr;
  Items items;
  for (const Value& item : elements_if_true(subject)) {
    const Value tested = kTestAt == 0 ? item : follow(item, arguments[0]);
    if ((has_test ? (*test)(tested, after(kTestAt + 1, arguments)) : tested).is_true() == kKeeps) items.push_back(item);
  }
  return iterator_of(std::move(items));
}

Value joined(const Value& subject, const Arguments& arguments) {
  const Text separator = printed(arguments[0]);
  Text text;
  for (TextView gap; const Value& item : subject.elements()) {
    print(text += std::exchange(gap, separator), follow(item, arguments[1]));
  }
  return text;
}

Value reversed(const Value& subject, const Arguments& /*arguments*/) {
  if (subject.is<String>()) return slice(subject, None(), None(), Integer{-1});
  Items items = subject.elements().items();
  std::ranges::reverse(items);
  const bool was_iterator = subject.is<Sequence>() && subject.as<Sequence>()->kind == Sequence::Kind::iterator;
  return was_iterator ? Value::list(std::move(items)) : iterator_of(std::move(items));
}

Value summed(const Value& subject, const Arguments& arguments) {
  Value sum = arguments[1];
  for (const Value& item : subject.elements()) sum = operator_for("+")(sum, follow(item, arguments[0]));
  return sum;
}

Value listed(const Value& subject, const Arguments& /*arguments*/) { return Value::list(subject.elements().items()); }

// A number of spaces, or the text itself.
Text indentation(const Value& width) {
  return printed(width.is<String>() ? width : operator_for("*")(Text(U" "), width));
}

Value indented(const Value& subject, const Arguments& arguments) {
  const Text indent = indentation(arguments[0]);
  Text text = arguments[1].is_true() ? indent : Text();
  bool is_first = true;
  for (const Value& line : method_named("splitlines")(Text(subject.text()) + U'\n', {}).elements()) {
    if (!std::exchange(is_first, false))
      text.append(U"\n").append(line.is_true() || arguments[2].is_true() ? indent : U"");
    text += line.text();
  }
  return String{std::move(text), subject.as<String>()->is_safe};
}

// Unlike the method, it starts a word only after a space, a dash or an opening bracket.
Value titled(const Value& subject, const Arguments& /*arguments*/) {
  const auto is_gap = [](char32_t character) {
    return is_space(character) || find(U"-({[<", {&character, 1}) != kNowhere;
  };
  const Text whole = printed(subject);
  Text title;
  for (TextView text = whole; !text.empty();) {
    const size_t size = std::max<size_t>(std::ranges::find_if(text, is_gap) - text.begin(), 1);
    title.append(upper_case(text.substr(0, 1))).append(lower_case(text.substr(1, size - 1)));
    text.remove_prefix(size);
  }
  return title;
}

std::optional<double> number_in(const Value& value) {
  if (value.is_number() || value.is<Undefined>()) return value.number();
  if (!value.is<String>()) return std::nullopt;
  const std::string spelt = to_utf8(left_stripped(right_stripped(value.text())));
  double number = 0;
  const auto [end, error] =
      std::from_chars(spelt.data() + (spelt.starts_with('+') ? 1 : 0), spelt.data() + spelt.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

Value to_integer(const Value& subject, const Arguments& arguments) {
  if (subject.is_whole()) return subject.integer();
  const std::optional<double> number = number_in(subject);
  if (!number || !std::isfinite(*number)) return arguments[0];
  if (std::abs(*number) >= 0x1p53) throw Error("`int` is not supported past 53 bits");
  return Integer{static_cast<int64_t>(*number)};
}

Value to_float(const Value& subject, const Arguments& arguments) {
  const std::optional<double> number = number_in(subject);
  return number ? Value::real(*number) : arguments[0];
}

Value dumped(const Value& subject, const Arguments& arguments) {
  JsonStyle style{.is_ascii = arguments[0].is_true(), .sorts_keys = arguments[3].is_true()};
  if (!arguments[1].is<None>()) {
    style.indent = indentation(arguments[1]);
    style.comma = U",";
  }
  if (!arguments[2].is<None>()) {
    style.comma = subscript(arguments[2], Integer{0}).text();
    style.colon = subscript(arguments[2], Integer{1}).text();
  }
  return to_json(subject, style);
}

Value with_default(const Value& subject, const Arguments& arguments) {
  return subject.is<Undefined>() || (arguments[1].is_true() && !subject.is_true()) ? arguments[0] : subject;
}

Value replacing(const Value& subject, const Arguments& arguments) {
  const Value count = arguments[2].is<None>() ? Integer{-1} : arguments[2];
  return method_named("replace")(as_string(subject), {{as_string(arguments[0]), as_string(arguments[1]), count}});
}

}  // namespace

const Builtin& filter_named(std::string_view name) {
  using V = const Value&;
  using A = const Arguments&;
  using Parameter = Builtin::Parameter;
  static const Parameter kAttribute{"attribute", None()};
  static const Parameter kCase{"case_sensitive", false};
  static const Parameter kReverse{"reverse", false};
  static const std::vector<Parameter> kDefault{{"default_value", Text()}, {"boolean", false}};
  static const std::vector<Builtin> kFilters{
      {"abs", {}, [](V v, A) { return operator_for("*")(v, Integer{v.number() < 0 ? -1 : 1}); }},
      {"capitalize", {}, [](V v, A a) { return as_method("capitalize", v, a); }},
      {"count", {}, [](V v, A) -> Value { return Integer{v.length()}; }},
      {"d", kDefault, with_default},
      {"default", kDefault, with_default},
      {"dictsort", {kCase, {"by", Text(U"key")}, kReverse}, sorted_dict},
      {"first", {}, [](V v, A a) { return subscript(listed(v, a), Integer{0}); }},
      {"float", {{"default", Value::real(0)}}, to_float},
      {"indent", {{"width", Integer{4}}, {"first", false}, {"blank", false}}, indented},
      {"int", {{"default", Integer{0}}}, to_integer},
      {"items", {}, [](V v, A) { return iterator_of(v.is<Undefined>() ? Items() : pairs_of(v).items()); }},
      {"join", {{"d", Text()}, kAttribute}, joined},
      {"last", {}, [](V v, A a) { return subscript(listed(v, a), Integer{-1}); }},
      {"length", {}, [](V v, A) -> Value { return Integer{v.length()}; }},
      {"list", {}, listed},
      {"lower", {}, [](V v, A a) { return as_method("lower", v, a); }},
      {"map", {}, mapped, true},
      {"max", {kCase, kAttribute}, extreme<true>},
      {"min", {kCase, kAttribute}, extreme<false>},
      {"reject", {}, selected<false, 0>, true},
      {"rejectattr", {{"attribute"}}, selected<false, 1>, true},
      {"replace", {{"old"}, {"new"}, {"count", None()}}, replacing},
      {"reverse", {}, reversed},
      {"safe", {}, [](V v, A) -> Value { return String{printed(v), true}; }},
      {"select", {}, selected<true, 0>, true},
      {"selectattr", {{"attribute"}}, selected<true, 1>, true},
      {"sort", {kReverse, kCase, kAttribute}, [](V v, A a) { return sorted(v.elements(), a[0], a[1], a[2]); }},
      {"string", {}, [](V v, A) { return as_string(v); }},
      {"sum", {kAttribute, {"start", Integer{0}}}, summed},
      {"title", {}, titled},
      {"tojson", {{"ensure_ascii", false}, {"indent", None()}, {"separators", None()}, {"sort_keys", false}}, dumped},
      {"trim", {{"chars", None()}}, [](V v, A a) { return as_method("strip", v, a); }},
      {"unique", {kCase, kAttribute}, unique_items},
      {"upper", {}, [](V v, A a) { return as_method("upper", v, a); }},
  };
  return builtin_named(kFilters, name, "filter");
}

}  // namespace tachy::io::jinja
