#include "tasks/chat/grammar/constraint.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace tachy::grammar {

// Between strings a grammar allows few tokens, and the trie finds them without a look at the rest. Inside one it allows
// nearly all. Then it is quicker to check only those that would be among the likeliest so far.
void Constraint::mask(std::span<float> logits, size_t count) {
  constexpr size_t kFew = 4096;
  constexpr float kBanned = -1e30F;
  std::vector<std::pair<float, int32_t>> kept;
  if (const auto few = vocabulary_.allowed(terms_, state_, kFew)) {
    for (const int32_t token : *few) kept.emplace_back(logits[token], token);
  } else {
    float least = NAN;  // No logit is at most this, until `kept`, a heap, is full.
    for (int32_t token = 0; token < std::ssize(logits); ++token) {
      if (logits[token] <= least || !allows(token)) continue;
      if (kept.size() == count) {
        std::ranges::pop_heap(kept, std::greater());
        kept.pop_back();
      }
      kept.emplace_back(logits[token], token);
      std::ranges::push_heap(kept, std::greater());
      if (kept.size() == count) least = kept.front().first;
    }
  }
  if (kept.empty()) throw Error("the model has no token that continues the reply as the schema demands");
  std::ranges::fill(logits, -INFINITY);
  for (const auto& [logit, token] : kept) logits[token] = std::max(logit, kBanned);
}

void Constraint::take(int32_t token) {
  state_ = vocabulary_.after(terms_, state_, token);
  terms_.renew();
}

}  // namespace tachy::grammar
