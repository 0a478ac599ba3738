// From a JSON Schema to the term of the values that a model may write for it.
//
// Each of those values is valid, but not each valid value is one of them. An object has its properties in the schema's
// order, or sorted in Gemma's notation, and has others only if the schema lists none or describes the others. Values
// nest at most `kDeepestValue` deep, which makes a recursive schema a regular expression.
#pragma once

#include "io/json.h"
#include "tasks/chat/grammar/notation.h"
#include "tasks/chat/grammar/schema.h"

namespace tachy::grammar {

inline constexpr int kDeepestValue = 32;

// Only those of `types`. Throws if the schema cannot be enforced, or if there are none.
Term values_of(const io::Json& schema, Type types, Notation& notation);

}  // namespace tachy::grammar
