// JSON's numbers within bounds.
#pragma once

#include <string>
#include <vector>

#include "io/json.h"
#include "tasks/chat/grammar/terms.h"

namespace tachy::grammar {

// An inclusive one.
struct Bound {
  // An exclusive bound becomes the next double, so that no number rounds to it when it is read.
  Bound(const io::Json& number, bool is_upper, bool is_exclusive);

  bool is_upper;
  double value;
  std::string digits;  // Of its magnitude, without an exponent.
};

struct NumberRules {
  std::vector<Bound> bounds;
  std::vector<uint32_t> divisors;
};

// Numbers have at most 19 digits before the point, or 18 if negative, and 20 after it. They have no exponent if a bound
// is not zero.
Term number_term(const NumberRules& rules, bool is_integer, Terms& terms);

}  // namespace tachy::grammar
