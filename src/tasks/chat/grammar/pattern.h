// The keywords `pattern` and `format`, as terms for the inside of a string.
#pragma once

#include "io/json.h"
#include "tasks/chat/grammar/notation.h"

namespace tachy::grammar {

// The texts in which a regular expression of JavaScript's finds a match. Throws for back references, lookbehind, word
// boundaries, Unicode properties and flags.
Term pattern_term(const io::Json& pattern, Notation& notation);
// Throws for a format that it does not know.
Term format_term(const io::Json& format, Notation& notation);

}  // namespace tachy::grammar
