// Holds a reply to its grammar, token by token.
#pragma once

#include <span>

#include "tasks/chat/grammar/reply_grammar.h"
#include "tasks/chat/grammar/vocabulary.h"

namespace tachy::grammar {

class Constraint {
 public:
  // The vocabulary must outlive it.
  Constraint(ReplyGrammar grammar, const Vocabulary& vocabulary)
      : terms_(std::move(grammar.terms)), state_(grammar.start), vocabulary_(vocabulary) {
    terms_.renew();
  }

  bool allows(int32_t token) { return vocabulary_.after(terms_, state_, token) != kNothing; }
  // Sets logits to minus infinity, so that only allowed tokens are left, and at least the likeliest `count` of them.
  // One that was minus infinity becomes finite, so the grammar prevails over a ban that leaves no other token.
  void mask(std::span<float> logits, size_t count);
  // The token must be allowed.
  void take(int32_t token);

  bool may_end() { return terms_.after(state_, kEnd) != kNothing; }
  [[nodiscard]] bool must_end() const { return terms_.starts_only_with(state_, kEnd); }

 private:
  Terms terms_;
  Term state_;
  const Vocabulary& vocabulary_;
};

}  // namespace tachy::grammar
