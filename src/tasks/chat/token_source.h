// What continues a sequence of tokens.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

namespace tachy {

// The logits are divided by the temperature, cut to the `top_k` largest, and then to the fewest that make up `top_p`.
struct Sampling {
  float temperature = 1;  // 0 is greedy.
  int64_t top_k = 0;      // 0 keeps all.
  float top_p = 1;
  uint64_t seed = 0;  // With the same tokens before it, the same seed draws the same token.
};

// One thread uses it at a time.
class TokenSource {
 public:
  struct Start {
    int32_t token = 0;   // The first after the prompt.
    int64_t reused = 0;  // How many of the prompt's tokens were still in the cache.
  };

  TokenSource() = default;
  TokenSource(const TokenSource&) = delete;
  TokenSource& operator=(const TokenSource&) = delete;
  virtual ~TokenSource() = default;

  // The most tokens that a prompt and its continuation may have together.
  [[nodiscard]] virtual int64_t context() const = 0;
  // The number of logits.
  [[nodiscard]] virtual int64_t vocabulary() const = 0;
  // Asks `is_wanted` between the chunks of a long prompt, and gives nothing once it is not. Throws if the prompt is
  // empty or leaves no room, if a token is not in the vocabulary, or if a number of `sampling` is out of range.
  virtual std::optional<Start> start(std::span<const int32_t> prompt, const Sampling& sampling,
                                     const std::function<bool()>& is_wanted) = 0;
  // The token after the last one given. Throws past the context.
  virtual int32_t next() = 0;

  // Those that the last token was drawn from. The caller may change them, and they are valid until the next token.
  virtual std::span<float> logits() = 0;
  // Draws a token from those in place of the last. The same seed gives it the same noise.
  virtual int32_t redraw(const Sampling& sampling) = 0;
};

}  // namespace tachy
