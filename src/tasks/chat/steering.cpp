#include "tasks/chat/steering.h"

#include <algorithm>
#include <cmath>

namespace tachy {
namespace {

// How many of the likeliest allowed tokens a mask must leave.
size_t candidates(const Sampling& sampling) {
  constexpr size_t kWithoutTopK = 256;
  return sampling.temperature == 0 ? 1 : sampling.top_k > 0 ? sampling.top_k : kWithoutTopK;
}

}  // namespace

int32_t Steering::steer(int32_t drawn, const TokenSequence& sequence, TokenSource& source) {
  if (const std::vector<int32_t> banned = rules.banned(sequence, ends); !banned.empty() || rules.reweighs()) {
    const std::span logits = source.logits();
    rules.reweigh(sequence, logits);
    for (const int32_t token : banned) {
      if (token < std::ssize(logits)) logits[token] = -INFINITY;
    }
    drawn = source.redraw(sampling);
  }

  float floor = 0;
  const auto is_below_min_p = [&] {
    if (min_p == 0 || sampling.temperature == 0) return false;
    floor = std::ranges::max(source.logits()) + sampling.temperature * std::log(min_p);
    return source.logits()[drawn] < floor;
  };
  bool is_unlikely = is_below_min_p();
  if (constraint && (is_unlikely || !constraint->allows(drawn))) {
    constraint->mask(source.logits(), candidates(sampling));
    drawn = source.redraw(sampling);
    is_unlikely = is_below_min_p();
  }
  if (is_unlikely) {
    // Top-k and top-p kept that token, so they keep all above the floor, and must not cut again.
    std::ranges::replace_if(source.logits(), [&](float logit) { return logit < floor; }, -INFINITY);
    drawn = source.redraw({.temperature = sampling.temperature, .seed = sampling.seed});
  }
  if (constraint) constraint->take(drawn);
  return drawn;
}

}  // namespace tachy
