// A mixture of gated MLPs, of which each token uses a few.
#pragma once

#include "graph/routines.h"

namespace tachy::nn {

// What a router's logits, [1, rows, experts], decide for each token.
struct Routing {
  Value logits;
  Value choices;  // i32 [1, rows, k]
  Groups groups;

  Routing(Value scores, int64_t k)
      : logits(scores), choices(top_k(scores, k)), groups(group_rows(choices, scores.dim(-1))) {}
};

struct Experts {
  Value gate_and_up;  // [experts, 2 * hidden, width]
  Value down;         // [experts, width, hidden]
  Value scales;       // [experts]
  Fn activation{};
};

// The chosen experts' results, weighted by a softmax over their logits alone and by their scales. A token's sum has the
// order of its choices, whatever other tokens there are.
Value mix_experts(Value x, const Routing& routing, const Experts& experts);

}  // namespace tachy::nn
