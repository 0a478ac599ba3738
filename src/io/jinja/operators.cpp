#include "io/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "io/jinja/print.h"

namespace tachy::io::jinja {
namespace {

// Integers stay below this, so that negating or dividing one cannot overflow.
constexpr Integer kHuge = Integer{1} << 100U;

Integer bounded(Integer number) {
  if (number <= -kHuge || number >= kHuge) throw Error("an integer has more than 100 bits");
  return number;
}

Integer product(Integer a, Integer b) {
  Integer result = 0;
  return bounded(__builtin_mul_overflow(a, b, &result) ? kHuge : result);
}

bool are_whole(const Value& a, const Value& b) { return a.is_whole() && b.is_whole(); }

const Sequence* list_or_tuple(const Value& value) {
  return value.is<Sequence>() && value.as<Sequence>()->is_list_or_tuple() ? value.as<Sequence>() : nullptr;
}

Value add_strings(const String& a, const String& b) {
  const auto has_html = [](TextView text) {
    return std::ranges::any_of(TextView(U"<>&'\""), [&](char32_t sign) { return find(text, {&sign, 1}) != kNowhere; });
  };
  if (a.is_safe != b.is_safe && has_html(a.is_safe ? b.text : a.text)) {
    throw Error("adding to a `safe` string escapes HTML, which is not supported; join them with ~");
  }
  Text sum;
  sum.reserve(a.text.size() + b.text.size());
  sum.append(a.text).append(b.text);
  return String{std::move(sum), a.is_safe || b.is_safe};
}

Value add(const Value& a, const Value& b) {
  if (a.is<String>()) {
    if (!b.is<String>()) throw b.unexpected("a string to add to a string");
    return add_strings(*a.as<String>(), *b.as<String>());
  }
  if (const Sequence* first = list_or_tuple(a)) {
    const Sequence* second = list_or_tuple(b);
    if (second == nullptr || second->kind != first->kind) throw b.unexpected("a sequence of the same type");
    Items items = first->items;
    items.insert(items.end(), second->items.begin(), second->items.end());
    return Value::list(std::move(items), first->kind);
  }
  return are_whole(a, b) ? bounded(a.integer() + b.integer()) : Value::real(a.number() + b.number());
}

Value subtract(const Value& a, const Value& b) {
  return are_whole(a, b) ? bounded(a.integer() - b.integer()) : Value::real(a.number() - b.number());
}

template <class Container>
Container repeated(const Container& part, Integer count) {
  Container whole;
  for (; count > 0 && !part.empty(); --count) {
    Budget::spend(1);
    whole.insert(whole.end(), part.begin(), part.end());
  }
  return whole;
}

Value multiply(const Value& a, const Value& b) {
  if (const auto* string = a.as<String>()) return String{repeated(string->text, b.integer()), string->is_safe};
  if (const Sequence* sequence = list_or_tuple(a)) {
    return Value::list(repeated(sequence->items, b.integer()), sequence->kind);
  }
  if (b.is<String>() || list_or_tuple(b) != nullptr) return multiply(b, a);
  return are_whole(a, b) ? product(a.integer(), b.integer()) : Value::real(a.number() * b.number());
}

double divisor(const Value& value) {
  if (value.number() == 0) throw Error("division by zero");
  return value.number();
}

// It has the divisor's sign.
Value modulo(const Value& a, const Value& b) {
  if (a.is<String>()) throw Error("formatting a string with % is not supported; join its parts with ~");
  const double by = divisor(b);
  if (are_whole(a, b)) return (a.integer() % b.integer() + b.integer()) % b.integer();
  const double rest = std::fmod(a.number(), by);
  return Value::real(rest == 0 ? std::copysign(0, by) : (rest < 0) == (by < 0) ? rest : rest + by);
}

Value floor_divide(const Value& a, const Value& b) {
  const Value multiple = subtract(a, modulo(a, b));
  return are_whole(a, b) ? multiple.integer() / b.integer() : Value::real(std::round(multiple.number() / b.number()));
}

Value power(const Value& a, const Value& b) {
  if (!are_whole(a, b) || b.integer() < 0) return Value::real(std::pow(a.number(), b.number()));
  Integer result = 1;
  for (Integer left = b.integer(); left > 0; --left) {
    Budget::spend(1);
    result = product(result, a.integer());
  }
  return result;
}

Value concatenate(const Value& a, const Value& b) {
  Text text = printed(a);
  print(text, b);
  return text;
}

bool is_in(const Value& part, const Value& whole) {
  if (whole.is<String>()) return find(whole.text(), part.text()) != kNowhere;
  if (whole.is<Dict>()) return find_member(whole.members(), part) != nullptr;
  return std::ranges::any_of(whole.elements(), [&](const Value& item) { return equal(item, part); });
}

bool is_listed(std::string_view name, std::string_view names) {
  for (size_t at = names.find(name); at != kNowhere && !name.empty(); at = names.find(name, at + 1)) {
    if (names[at - 1] == ' ' && names[at + name.size()] == ' ') return true;
  }
  return false;
}

// A template can tell that Python has these without calling them: `schema.items` is a method, and `tool.title` is
// one if the tool is a string. The sandbox hides those that would change a dict.
std::optional<Value> bound_method(const Value& subject, std::string_view name) {
  constexpr std::string_view kOfStrings =
      " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha "
      "isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower "
      "lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
      "splitlines startswith strip swapcase title translate upper zfill ";
  if (name.find(' ') != kNowhere) return std::nullopt;
  if (subject.is<Dict>() && is_listed(name, " clear pop popitem setdefault update "))
    return Undefined{"a dict's method"};
  const std::string_view names = subject.is<String>()                ? kOfStrings
                                 : subject.is<Dict>()                ? " copy fromkeys get items keys values "
                                 : list_or_tuple(subject) != nullptr ? " count index "
                                                                     : "";
  return is_listed(name, names) ? std::optional<Value>(Function()) : std::nullopt;
}

const Value* member_of(const Value& subject, const Value& key) {
  if (subject.is<Undefined>()) throw subject.unexpected("");
  if (subject.is<Namespace>()) return find_member(*subject.as<Namespace>()->members, key);
  return subject.is<Dict>() ? find_member(subject.members(), key) : nullptr;
}

template <class Container>
Container sliced(const Container& whole, const Value& start, const Value& stop, Integer step) {
  const Integer size = whole.size();
  const Integer lowest = step < 0 ? -1 : 0;
  const auto place = [&](const Value& bound, bool is_low) {
    if (bound.is<None>()) return is_low ? lowest : size + lowest;
    return std::clamp<Integer>(bound.integer() < 0 ? bound.integer() + size : bound.integer(), lowest, size + lowest);
  };
  Container part;
  for (Integer at = place(start, step > 0), end = place(stop, step < 0); step > 0 ? at < end : at > end; at += step) {
    part.push_back(whole[static_cast<size_t>(at)]);
  }
  return part;
}

}  // namespace

Operator operator_for(std::string_view symbol) {
  using V = const Value&;
  static const std::map<std::string_view, Operator> kOperators{
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", [](V a, V b) { return Value::real(a.number() / divisor(b)); }},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](V a, V b) -> Value { return equal(a, b); }},
      {"!=", [](V a, V b) -> Value { return !equal(a, b); }},
      {"<", [](V a, V b) -> Value { return less(a, b); }},
      {">", [](V a, V b) -> Value { return less(b, a); }},
      {"<=", [](V a, V b) -> Value { return !less(b, a); }},
      {">=", [](V a, V b) -> Value { return !less(a, b); }},
      {"in", [](V a, V b) -> Value { return is_in(a, b); }},
      {"not in", [](V a, V b) -> Value { return !is_in(a, b); }},
  };
  return kOperators.at(symbol);
}

Value attribute(const Value& subject, const Value& key, std::string_view name) {
  if (std::optional<Value> method = bound_method(subject, name)) return *method;
  const Value* member = member_of(subject, key);
  return member != nullptr ? *member : Undefined{name};
}

Value subscript(const Value& subject, const Value& key, std::string_view name) {
  if (const Value* member = member_of(subject, key)) return *member;
  if (key.is<String>()) return bound_method(subject, to_utf8(key.text())).value_or(Undefined{name});
  const auto* sequence = subject.as<Sequence>();
  if (!key.is_whole() || !(subject.is<String>() || (sequence != nullptr && sequence->has_indices()))) {
    return Undefined{name};
  }
  const Integer size = subject.length();
  if (key.integer() < -size || key.integer() >= size) return Undefined{name};
  const auto at = static_cast<size_t>(key.integer() < 0 ? key.integer() + size : key.integer());
  return sequence != nullptr ? sequence->items[at] : Text(1, subject.text()[at]);
}

Value slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  const Integer stride = step.is<None>() ? 1 : step.integer();
  if (stride == 0) throw Error("a slice's step is zero");
  if (const auto* string = subject.as<String>()) {
    return String{sliced(string->text, start, stop, stride), string->is_safe};
  }
  const auto* sequence = subject.as<Sequence>();
  if (sequence == nullptr || !sequence->has_indices()) throw subject.unexpected("a string or a list to slice");
  return Value::list(sliced(sequence->items, start, stop, stride), sequence->kind);
}

}  // namespace tachy::io::jinja
