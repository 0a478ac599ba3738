// Corrects the token that a source has drawn, for the settings that its device does not know.
//
// The logits come to the host only if they must. A grammar needs them only when it rejects the token, so a model that
// keeps to its schema decodes at its usual rate.
#pragma once

#include <optional>

#include "tasks/chat/grammar/constraint.h"
#include "tasks/chat/logit_rules.h"
#include "tasks/chat/token_source.h"

namespace tachy {

struct Steering {
  // Gives the token that follows the sequence, which the constraint has then taken.
  int32_t steer(int32_t drawn, const TokenSequence& sequence, TokenSource& source);

  Sampling sampling;
  float min_p = 0;  // Of what `sampling` keeps, it drops the tokens that are less likely than this times the likeliest.
  LogitRules rules;
  std::vector<int32_t> ends;  // The tokens that end the reply.
  std::optional<grammar::Constraint> constraint;
};

}  // namespace tachy
