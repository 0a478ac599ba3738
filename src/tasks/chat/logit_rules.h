// Biases, penalties and bans, which change the logits before a token is drawn. They are applied as in transformers.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace tachy {

// A prompt and its reply so far.
struct TokenSequence {
  std::vector<int32_t> tokens;
  int64_t prompt_size = 0;

  [[nodiscard]] std::span<const int32_t> reply() const { return std::span(tokens).subspan(prompt_size); }
};

struct LogitRules {
  // Its last token is meant, whenever the sequence ends in the others.
  using Phrase = std::vector<int32_t>;

  // Whether `reweigh` can change anything.
  [[nodiscard]] bool reweighs() const;
  void reweigh(const TokenSequence& sequence, std::span<float> logits) const;
  // The tokens that may not come next. `ends` are those that end a reply.
  [[nodiscard]] std::vector<int32_t> banned(const TokenSequence& sequence, std::span<const int32_t> ends) const;

  std::map<Phrase, float> biases;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  std::vector<Phrase> banned_phrases;
  std::vector<int32_t> banned_first;
  int64_t no_repeat_ngram_size = 0;
  int64_t min_length = 0;  // Of prompt and reply.
  int64_t min_new_tokens = 0;
};

}  // namespace tachy
