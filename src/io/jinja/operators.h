// Arithmetic, comparisons, attributes and subscripts, as in Jinja's immutable sandbox.
#pragma once

#include "io/jinja/value.h"

namespace tachy::io::jinja {

using Operator = Value (*)(const Value&, const Value&);

// A binary operator by its symbol, such as "+" or "not in". `and` and `or` are not among them, since they are lazy.
Operator operator_for(std::string_view symbol);

// `subject.key`, which prefers a method to a member, and `subject[key]`, which does the opposite. Whatever is not
// found is undefined, and is called `name` in errors.
Value attribute(const Value& subject, const Value& key, std::string_view name);
Value subscript(const Value& subject, const Value& key, std::string_view name = "an item");
// Each bound may be none.
Value slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

}  // namespace tachy::io::jinja
