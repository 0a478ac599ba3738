#include "tasks/chat/grammar/terms.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "core/error.h"

namespace tachy::grammar {
namespace {

constexpr size_t kMostSteps = 4'000'000;
constexpr size_t kMostOperands = 4'000'000;
constexpr size_t kMostDerivatives = 1'000'000;
constexpr int kDeepestTerm = 4000;

Error too_complex() { return Error("the schema is too complex to enforce; shorten it, or simplify its patterns"); }

}  // namespace

Terms::Terms() {
  add({}, {kNothing});
  add({.matches_empty = true}, {kEmpty});
}

void Terms::spend(size_t steps) {
  steps_ += steps;
  if (is_spent()) throw too_complex();
}

bool Terms::is_spent() const { return steps_ > kMostSteps; }

void Terms::renew() {
  steps_ = 0;
  if (derivatives_.size() > kMostDerivatives) derivatives_ = {};
}

Term Terms::add(Node node, std::u32string operands) {
  spend(operands.size());
  operands += static_cast<char32_t>(node.kind);
  if (const Node* known = nodes_.find(operands)) return known->term;
  operands_ += operands.size();
  if (operands_ > kMostOperands || node.depth > kDeepestTerm) throw too_complex();
  node.term = nodes_.size();
  nodes_.set(operands, node);
  return node.term;
}

Term Terms::range(Symbol first, Symbol last) {
  if (first > last) return kNothing;
  return add({Kind::range, false, ~Symbols() >> (kSymbols - 1 - last + first) << first}, {first, last});
}

Term Terms::literal(std::string_view bytes) {
  Term term = kEmpty;
  for (const uint8_t byte : std::views::reverse(bytes)) term = pair(symbol(byte), term);
  return term;
}

Term Terms::pair(Term head, Term tail) {
  if (head == kNothing || tail == kEmpty) return head;
  if (tail == kNothing || head == kEmpty) return tail;
  const Node& a = node(head);
  const Node& b = node(a.matches_empty ? tail : kNothing);
  return add({Kind::pair, b.matches_empty, a.first | b.first, std::max(a.depth, b.depth) + 1}, {head, tail});
}

Term Terms::sequence(const std::vector<Term>& parts) {
  Term term = kEmpty;
  for (const Term part : std::views::reverse(parts)) term = pair(part, term);
  return term;
}

// Flat, sorted and without repeats, which leaves a term finitely many derivatives.
Term Terms::either(const std::vector<Term>& choices) {
  std::u32string flat;
  for (const Term choice : choices) {
    if (node(choice).kind == Kind::either) {
      const std::u32string& key = nodes_.begin()[choice].first;
      spend(key.size());
      flat.append(key, 0, key.size() - 1);
    } else if (choice != kNothing) {
      flat += choice;
    }
  }
  std::ranges::sort(flat);
  flat.erase(std::ranges::unique(flat).begin(), flat.end());
  if (flat.size() < 2) return flat.empty() ? kNothing : flat.front();
  Node all{Kind::either};
  for (const Term choice : flat) {
    all.matches_empty = all.matches_empty || matches_empty(choice);
    all.first |= node(choice).first;
    all.depth = std::max(all.depth, node(choice).depth + 1);
  }
  return add(all, std::move(flat));
}

Term Terms::repeat(Term term, Count count) {
  if (count.least > count.most || (term == kNothing && count.least > 0)) return kNothing;
  if (count.most == 0 || term == kNothing || term == kEmpty) return kEmpty;
  if (matches_empty(term)) count.least = 0;
  return add({Kind::repeat, count.least == 0, node(term).first, node(term).depth + 1}, {term, count.least, count.most});
}

Term Terms::remainder(uint32_t divisor, uint32_t rest) {
  const Term digit = range('0', '9');
  return add({Kind::remainder, rest == 0, node(digit).first}, {divisor, rest});
}

Term Terms::combine(const Combination& terms) {
  if (!matches_any(terms)) return kNothing;
  return terms.b == kNothing || terms.a == terms.b ? terms.a : add(node_of(terms), {terms.a, terms.b});
}

Terms::Node Terms::node_of(const Combination& terms) const {
  const Node& a = node(terms.a);
  const Node& b = node(terms.b);
  const bool needs_b = terms.kind == Kind::both;
  return {terms.kind, a.matches_empty && b.matches_empty == needs_b, needs_b ? a.first & b.first : a.first,
          std::max(a.depth, b.depth) + 4};
}

std::optional<bool> Terms::known_to_match(const Combination& terms) const {
  const bool needs_b = terms.kind == Kind::both;
  if (terms.a == kNothing) return false;
  if (terms.b == kNothing) return !needs_b;
  if (terms.a == terms.b) return needs_b;
  if (matches_empty(terms.a) && matches_empty(terms.b) == needs_b) return true;
  const bool* known = combinations_.find(terms.key());
  return known != nullptr ? std::optional(*known) : std::nullopt;
}

// Searches the derivatives, breadth first.
bool Terms::matches_any(const Combination& terms) {
  if (const std::optional<bool> known = known_to_match(terms)) return *known;
  struct Visit {
    Combination terms;
    int64_t from = -1;
  };
  std::vector<Visit> visits{{terms}};
  std::unordered_set<uint64_t> seen{terms.key()};
  for (int64_t i = 0; i < std::ssize(visits); ++i) {
    const Combination here = visits[i].terms;
    const Symbols first = node_of(here).first;
    spend(first.count());
    for (size_t symbol = 0; symbol < kSymbols; ++symbol) {
      if (!first[symbol]) continue;
      const Combination next{terms.kind, after(here.a, symbol), after(here.b, symbol)};
      const std::optional<bool> known = known_to_match(next);
      if (!known && seen.insert(next.key()).second) visits.push_back({next, i});
      if (known != true) continue;
      for (int64_t step = i; step >= 0; step = visits[step].from) combinations_.set(visits[step].terms.key(), true);
      return true;
    }
  }
  for (const Visit& visit : visits) combinations_.set(visit.terms.key(), false);
  return false;
}

Term Terms::derivative(Term term, Symbol symbol) {
  if (node(term).kind == Kind::range) return kEmpty;
  const uint64_t key = uint64_t{term} * kSymbols + symbol;
  if (const Term* known = derivatives_.find(key)) return *known;
  const Term derived = derive(term, symbol);
  derivatives_.set(key, derived);
  return derived;
}

Term Terms::derive(Term term, Symbol symbol) {
  std::u32string of = nodes_.begin()[term].first;  // A copy, since new terms move it.
  of.pop_back();
  spend(of.size());
  switch (const Kind kind = node(term).kind) {
    case Kind::pair: {
      const Term within_head = pair(after(of[0], symbol), of[1]);
      return matches_empty(of[0]) ? either({within_head, after(of[1], symbol)}) : within_head;
    }
    case Kind::either:
      for (Term& choice : of) choice = after(choice, symbol);
      return either({of.begin(), of.end()});
    case Kind::repeat: {
      const Count left{std::max<uint32_t>(of[1], 1) - 1, of[2] - (of[2] == Count::kUnlimited ? 0 : 1)};
      return pair(after(of[0], symbol), repeat(of[0], left));
    }
    case Kind::remainder: return remainder(of[0], (uint64_t{of[1]} * 10 + symbol - '0') % of[0]);
    default: return combine({kind, after(of[0], symbol), after(of[1], symbol)});
  }
}

}  // namespace tachy::grammar
