// The filters, tests, methods and global functions that a template can call.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "io/jinja/value.h"

namespace tachy::io::jinja {

struct Arguments {
  Items positional;
  Members keywords;

  const Value& operator[](size_t index) const { return positional.at(index); }
};

struct Builtin {
  struct Parameter {
    std::string_view name;
    std::optional<Value> fallback;  // Without one, it is required.
  };

  std::string_view name;
  std::vector<Parameter> parameters;
  // The subject is what stands before the `|`, `is` or dot. The first arguments are the parameters, in order.
  Value (*run)(const Value& subject, const Arguments& arguments) = nullptr;
  bool is_variadic = false;  // Whether it takes further arguments, and keywords of any name.

  // Turns keywords and fallbacks into positional arguments. Throws if they do not suit the parameters.
  [[nodiscard]] Arguments bind(Arguments arguments) const;
  Value operator()(const Value& subject, Arguments arguments) const { return run(subject, bind(std::move(arguments))); }
};

// Each throws, naming it, if there is none.
const Builtin& filter_named(std::string_view name);
const Builtin& test_named(std::string_view name);
const Builtin& method_named(std::string_view name);
// Null if there is none. `namespace` gives a dict, which the interpreter makes mutable.
const Builtin* find_function(std::string_view name);

// `kind` is for the error.
const Builtin& builtin_named(std::span<const Builtin> builtins, std::string_view name, std::string_view kind);

}  // namespace tachy::io::jinja
