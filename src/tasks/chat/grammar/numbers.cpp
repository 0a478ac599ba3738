#include "tasks/chat/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ranges>

namespace tachy::grammar {
namespace {

// Of the numbers without a sign, those above the limit, or equal to it too.
Term above(std::string_view limit, bool or_equal, Terms& terms) {
  const std::string_view whole = limit.substr(0, limit.find('.'));
  const std::string_view decimals = limit.substr(std::min(whole.size() + 1, limit.size()));
  const Term digit = terms.range('0', '9');
  const Term digits = terms.repeat(digit);
  const Term any_decimals = terms.optional(terms.sequence({terms.symbol('.'), digits}));
  // From the last digit back: either it is the limit's and the rest decides, or it is larger and the rest is free.
  Term term = or_equal ? digits : terms.sequence({digits, terms.range('1', '9'), digits});
  const auto prepend = [&](char own, Term free) {
    term = terms.either({terms.sequence({terms.symbol(own), term}), terms.sequence({terms.range(own + 1, '9'), free})});
  };
  for (const char own : std::views::reverse(decimals)) prepend(own, digits);
  term = terms.either({terms.sequence({terms.symbol('.'), term}), or_equal && decimals.empty() ? kEmpty : kNothing});
  uint32_t places = 0;
  for (const char own : std::views::reverse(whole)) {
    prepend(own, terms.sequence({terms.repeat(digit, {places, places}), any_decimals}));
    ++places;
  }
  return terms.either({term, terms.sequence({terms.repeat(digit, {.least = places + 1}), any_decimals})});
}

Term within(Term magnitudes, const std::vector<Bound>& bounds, bool is_negative, Terms& terms) {
  for (const Bound& bound : bounds) {
    const double limit = is_negative ? -bound.value : bound.value;
    if (bound.is_upper != is_negative) {
      if (limit < 0 || (is_negative && limit == 0)) return kNothing;
      magnitudes = terms.without(magnitudes, above(bound.digits, false, terms));
    } else if (limit > 0) {
      magnitudes = terms.both(magnitudes, above(bound.digits, true, terms));
    }
  }
  return magnitudes;
}

}  // namespace

Bound::Bound(const io::Json& number, bool is_upper, bool is_exclusive) : is_upper(is_upper), value(number.number()) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  if (is_exclusive) value = std::nextafter(value, is_upper ? -kLargest : kLargest);
  if (is_exclusive || number.is_float()) {
    std::array<char, 400> text{};
    digits.assign(text.begin(), std::to_chars(text.begin(), text.end(), std::abs(value), std::chars_format::fixed).ptr);
  } else {
    digits = number.text().substr(value < 0 ? 1 : 0);  // A double may round a large integer.
  }
}

Term number_term(const NumberRules& rules, bool is_integer, Terms& terms) {
  const Term digit = terms.range('0', '9');
  // A negative integer must fit 64 bits with its sign.
  const auto whole = [&](uint32_t most) {
    return terms.either(
        {terms.symbol('0'), terms.sequence({terms.range('1', '9'), terms.repeat(digit, {0, most - 1})})});
  };
  const bool has_decimals = !is_integer && rules.divisors.empty();
  const Term decimals = terms.optional(terms.sequence({terms.symbol('.'), terms.repeat(digit, {1, 20})}));
  const auto with_sign = [&](bool is_negative) {
    Term magnitudes = terms.sequence({whole(is_negative ? 18 : 19), has_decimals ? decimals : kEmpty});
    magnitudes = within(magnitudes, rules.bounds, is_negative, terms);
    for (const uint32_t divisor : rules.divisors) magnitudes = terms.both(magnitudes, terms.multiple_of(divisor));
    return terms.sequence({terms.literal(is_negative ? "-" : ""), magnitudes});
  };
  const Term number = terms.either({with_sign(false), with_sign(true)});
  const auto is_zero = [](const Bound& bound) { return !std::isnormal(bound.value); };
  if (!has_decimals || !std::ranges::all_of(rules.bounds, is_zero)) return number;
  const Term exponent =
      terms.sequence({terms.either({terms.symbol('e'), terms.symbol('E')}),
                      terms.either({kEmpty, terms.symbol('+'), terms.symbol('-')}), terms.repeat(digit, {1, 2})});
  return terms.sequence({number, terms.optional(exponent)});
}

}  // namespace tachy::grammar
