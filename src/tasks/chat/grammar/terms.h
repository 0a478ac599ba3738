// Regular expressions over the bytes and the control tokens of a reply, matched by Brzozowski's derivatives.
//
// Equal terms are one term, and each derivative is remembered. So a term is the state of an automaton that is built
// only as far as a reply explores it. Every term but `kNothing` matches some text, so no state is a dead end.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizers/flat_map.h"

namespace tachy::grammar {

// A byte, or one of the control tokens below.
using Symbol = char16_t;
inline constexpr Symbol kEnd = 256;
inline constexpr Symbol kOpenThought = 257;
inline constexpr Symbol kCloseThought = 258;
inline constexpr Symbol kOpenCall = 259;
inline constexpr Symbol kCloseCall = 260;
inline constexpr Symbol kQuote = 261;
inline constexpr Symbol kOtherControl = 262;
inline constexpr size_t kSymbols = 263;

using Term = char32_t;
inline constexpr Term kNothing = 0;  // It matches no text.
inline constexpr Term kEmpty = 1;    // It matches the empty text.

struct Count {
  static constexpr uint32_t kUnlimited = UINT32_MAX;

  uint32_t least = 0;
  uint32_t most = kUnlimited;
};

// Any call throws once the work since `renew`, or the memory, passes its limit.
class Terms {
 public:
  Terms();

  Term range(Symbol first, Symbol last);
  Term symbol(Symbol only) { return range(only, only); }
  Term literal(std::string_view bytes);
  Term sequence(const std::vector<Term>& parts);
  Term either(const std::vector<Term>& choices);
  Term optional(Term term) { return either({kEmpty, term}); }
  Term repeat(Term term, Count count = {});
  Term both(Term a, Term b) { return combine({Kind::both, a, b}); }
  Term without(Term a, Term b) { return combine({Kind::without, a, b}); }
  // Decimal digits that spell a multiple of the divisor.
  Term multiple_of(uint32_t divisor) { return remainder(divisor, 0); }

  // What may follow the symbol.
  Term after(Term term, Symbol symbol) { return node(term).first[symbol] ? derivative(term, symbol) : kNothing; }
  [[nodiscard]] bool matches_empty(Term term) const { return node(term).matches_empty; }
  [[nodiscard]] bool starts_only_with(Term term, Symbol symbol) const {
    return node(term).first == Symbols().set(symbol);
  }

  // Counts work against the limit.
  void spend(size_t steps);
  [[nodiscard]] bool is_spent() const;
  void renew();

 private:
  enum class Kind : uint8_t { range, pair, either, repeat, both, without, remainder };
  using Symbols = std::bitset<kSymbols>;

  struct Node {
    Kind kind{};
    bool matches_empty = false;
    Symbols first;  // At least those that it can start with.
    int depth = 0;  // Of the recursion that finds a derivative.
    Term term = kNothing;
  };

  struct Combination {
    Kind kind{};  // `both` or `without`.
    Term a = kNothing;
    Term b = kNothing;

    [[nodiscard]] uint64_t key() const { return uint64_t{a} << 33 | uint64_t{b} << 1 | (kind == Kind::both ? 1 : 0); }
  };

  [[nodiscard]] const Node& node(Term term) const { return nodes_.begin()[term].second; }
  Term add(Node node, std::u32string operands);
  Term pair(Term head, Term tail);
  Term remainder(uint32_t divisor, uint32_t rest);
  Term combine(const Combination& terms);
  [[nodiscard]] Node node_of(const Combination& terms) const;
  [[nodiscard]] std::optional<bool> known_to_match(const Combination& terms) const;
  bool matches_any(const Combination& terms);
  Term derivative(Term term, Symbol symbol);
  Term derive(Term term, Symbol symbol);

  // By their operands and kind. A term is its place here.
  io::FlatMap<std::u32string, Node, std::u32string_view> nodes_;
  io::FlatMap<uint64_t, Term> derivatives_;
  io::FlatMap<uint64_t, bool> combinations_;  // Whether each matches any text.
  size_t steps_ = 0;
  size_t operands_ = 0;
};

}  // namespace tachy::grammar
