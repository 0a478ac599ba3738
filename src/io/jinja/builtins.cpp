// How arguments are bound, the tests, and the functions that Jinja and transformers define.
#include "io/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "io/jinja/operators.h"
#include "io/jinja/print.h"

namespace tachy::io::jinja {
namespace {

Value make_range(const Value& /*subject*/, const Arguments& arguments) {
  constexpr size_t kLongestRange = 100'000;  // As in Jinja's sandbox.
  const bool has_start = !arguments[1].is<None>();
  const Integer stop = arguments[has_start ? 1 : 0].integer();
  const Integer step = arguments[2].integer();
  if (step == 0) throw Error("a range's step is zero");
  Items items;
  for (Integer at = has_start ? arguments[0].integer() : 0; step > 0 ? at < stop : at > stop; at += step) {
    if (items.size() == kLongestRange) throw Error("a range has more than {} items", kLongestRange);
    items.emplace_back(at);
  }
  return Value::list(std::move(items), Sequence::Kind::range);
}

Value make_dict(const Value& /*subject*/, const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw Error("a dict or a namespace takes one argument without a name");
  Members members;
  if (!arguments.positional.empty()) members = arguments[0].members();
  for (const auto& [key, value] : arguments.keywords) set_member(members, key, value);
  return Value::dict(std::move(members));
}

Value raise_exception(const Value& /*subject*/, const Arguments& arguments) {
  throw Error("the template refuses this request: {:.500}", to_utf8(printed(arguments[0])));
}

// The result is never markup.
Value strftime_now(const Value& /*subject*/, const Arguments& arguments) {
  // Python fills in microseconds itself, and its `now` has no time zone.
  const std::string format = to_utf8(arguments[0].text());
  for (const char* code : {"%f", "%z", "%Z"}) {
    if (format.find(code) != kNowhere) throw Error("{} in a time's format is not supported", code);
  }
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> buffer{};
  Budget::scan(buffer.size());
  const size_t size = std::strftime(buffer.data(), buffer.size(), format.c_str(), &local);
  if (size == 0 && !format.empty()) throw Error("a formatted time has more than {} bytes", buffer.size() - 1);
  return plain({buffer.data(), size});
}

template <class... Types>
Value holds(const Value& subject, const Arguments& /*arguments*/) {
  return (subject.is<Types>() || ...);
}

Value is_same(const Value& subject, const Arguments& arguments) {
  const Value& other = arguments[0];
  if (!other.is<bool>() && !other.is<None>()) throw other.unexpected("true, false or none after `sameas`");
  return subject.is<bool>() == other.is<bool>() && equal(subject, other);
}

bool has_remainder(const Value& subject, const Value& divisor, Integer remainder) {
  return equal(operator_for("%")(subject, divisor), remainder);
}

std::vector<Builtin> all_tests() {
  using V = const Value&;
  using A = const Arguments&;
  const std::vector<Builtin::Parameter> other{{"other"}};
  std::vector<Builtin> tests{
      {"boolean", {}, holds<bool>},
      {"callable", {}, holds<Function, Undefined>},
      {"defined", {}, [](V v, A) -> Value { return !v.is<Undefined>(); }},
      {"divisibleby", {{"num"}}, [](V v, A a) -> Value { return has_remainder(v, a[0], 0); }},
      {"even", {}, [](V v, A) -> Value { return has_remainder(v, Integer{2}, 0); }},
      {"false", {}, [](V v, A) -> Value { return v.is<bool>() && !v.is_true(); }},
      {"float", {}, holds<double>},
      {"in", {{"seq"}}, [](V v, A a) { return operator_for("in")(v, a[0]); }},
      {"integer", {}, holds<Integer>},
      {"iterable", {}, holds<String, Sequence, Dict, Undefined>},
      {"mapping", {}, holds<Dict>},
      {"none", {}, holds<None>},
      {"number", {}, holds<bool, Integer, double>},
      {"odd", {}, [](V v, A) -> Value { return has_remainder(v, Integer{2}, 1); }},
      {"sameas", other, is_same},
      {"sequence",
       {},
       [](V v, A a) {
         return v.is<Sequence>() ? v.as<Sequence>()->has_indices() : holds<String, Dict, Undefined>(v, a);
       }},
      {"string", {}, holds<String>},
      {"true", {}, [](V v, A) -> Value { return v.is<bool>() && v.is_true(); }},
      {"undefined", {}, holds<Undefined>},
  };
  const auto add = [&](std::initializer_list<std::string_view> names, Value (*run)(V, A)) {
    for (const std::string_view name : names) tests.push_back({name, other, run});
  };
  add({"==", "eq", "equalto"}, [](V v, A a) -> Value { return equal(v, a[0]); });
  add({"!=", "ne"}, [](V v, A a) -> Value { return !equal(v, a[0]); });
  add({"<", "lt", "lessthan"}, [](V v, A a) -> Value { return less(v, a[0]); });
  add({">", "gt", "greaterthan"}, [](V v, A a) -> Value { return less(a[0], v); });
  add({"<=", "le"}, [](V v, A a) -> Value { return !less(a[0], v); });
  add({">=", "ge"}, [](V v, A a) -> Value { return !less(v, a[0]); });
  return tests;
}

}  // namespace

Arguments Builtin::bind(Arguments arguments) const {
  if (!is_variadic && arguments.positional.size() > parameters.size()) {
    throw Error("`{}` has {} arguments; at most {} are supported", name, arguments.positional.size(),
                parameters.size());
  }
  for (size_t index = arguments.positional.size(); index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    const auto given = std::ranges::find_if(
        arguments.keywords, [&](const Member& keyword) { return to_utf8(keyword.first.text()) == parameter.name; });
    if (given != arguments.keywords.end()) {
      arguments.positional.push_back(given->second);
      arguments.keywords.erase(given);
    } else if (parameter.fallback) {
      arguments.positional.push_back(*parameter.fallback);
    } else {
      throw Error("`{}` lacks its argument `{}`", name, parameter.name);
    }
  }
  if (!is_variadic && !arguments.keywords.empty()) {
    throw Error("the argument `{:.100}` of `{}` is not supported", to_utf8(arguments.keywords[0].first.text()), name);
  }
  return arguments;
}

const Builtin& builtin_named(std::span<const Builtin> builtins, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(builtins, name, &Builtin::name);
  if (found == builtins.end()) throw Error("the {} `{:.100}` is not supported", kind, name);
  return *found;
}

const Builtin& test_named(std::string_view name) {
  static const std::vector<Builtin> kTests = all_tests();
  return builtin_named(kTests, name, "test");
}

const Builtin* find_function(std::string_view name) {
  static const std::vector<Builtin> kFunctions{
      {"dict", {}, make_dict, true},
      {"namespace", {}, make_dict, true},
      {"raise_exception", {{"message"}}, raise_exception},
      {"range", {{"start"}, {"stop", None()}, {"step", Integer{1}}}, make_range},
      {"strftime_now", {{"format"}}, strftime_now},
  };
  const auto found = std::ranges::find(kFunctions, name, &Builtin::name);
  return found == kFunctions.end() ? nullptr : &*found;
}

}  // namespace tachy::io::jinja
