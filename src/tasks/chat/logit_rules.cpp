#include "tasks/chat/logit_rules.h"

#include <algorithm>

namespace tachy {
namespace {

bool would_complete(std::span<const int32_t> phrase, std::span<const int32_t> tokens) {
  const std::span start = phrase.first(phrase.size() - 1);
  return start.size() <= tokens.size() && std::ranges::equal(start, tokens.last(start.size()));
}

// Changes a token's logit once, however often the token occurs.
template <class Change>
void change_once(std::span<const int32_t> tokens, std::span<float> logits, Change change) {
  std::vector<float> changed(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) changed[i] = change(logits[tokens[i]]);
  for (size_t i = 0; i < tokens.size(); ++i) logits[tokens[i]] = changed[i];
}

}  // namespace

bool LogitRules::reweighs() const {
  return !biases.empty() || repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
}

void LogitRules::reweigh(const TokenSequence& sequence, std::span<float> logits) const {
  for (const auto& [phrase, bias] : biases) {
    if (phrase.back() < std::ssize(logits) && would_complete(phrase, sequence.tokens)) logits[phrase.back()] += bias;
  }
  change_once(sequence.tokens, logits,
              [&](float x) { return x < 0 ? x * repetition_penalty : x / repetition_penalty; });
  change_once(sequence.reply(), logits, [&](float x) { return x - presence_penalty; });
  for (const int32_t token : sequence.reply()) logits[token] -= frequency_penalty;
}

std::vector<int32_t> LogitRules::banned(const TokenSequence& sequence, std::span<const int32_t> ends) const {
  const std::span tokens(sequence.tokens);
  std::vector<int32_t> banned = sequence.reply().empty() ? banned_first : std::vector<int32_t>();
  const auto ban_last_of = [&](std::span<const int32_t> phrase) {
    if (would_complete(phrase, tokens)) banned.push_back(phrase.back());
  };
  std::ranges::for_each(banned_phrases, ban_last_of);
  for (int64_t i = 0; no_repeat_ngram_size > 0 && i + no_repeat_ngram_size <= std::ssize(tokens); ++i) {
    ban_last_of(tokens.subspan(i, no_repeat_ngram_size));
  }
  if (std::ssize(tokens) < min_length || std::ssize(sequence.reply()) < min_new_tokens) {
    banned.insert(banned.end(), ends.begin(), ends.end());
  }
  return banned;
}

}  // namespace tachy
