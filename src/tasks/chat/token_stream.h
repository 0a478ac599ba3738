// A decoder on a device, and the account of what its caches hold.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/runner.h"
#include "tasks/chat/token_source.h"

namespace tachy {

// Entry point 0 takes one token and draws the next. Those after it take ever longer runs, and only fill the caches. All
// have the inputs "tokens", "positions", "first" and "count"; the first also has "sampling" and "seed", and ends with
// the draw.
struct DecoderGraph {
  // The cache of a layer that sees only a window.
  struct Ring {
    int64_t window = 0;
    int64_t capacity = 0;
  };

  Blueprint blueprint;
  int64_t context = 0;
  int64_t vocabulary = 0;
  std::vector<int64_t> runs;  // The most tokens that each entry point takes.
  std::vector<Ring> rings;
};

class TokenStream final : public TokenSource {
 public:
  // Has the runner load the graph. Nothing else may use the runner between two calls that continue one sequence.
  TokenStream(DecoderGraph graph, Runner& runner);

  [[nodiscard]] int64_t context() const override { return graph_.context; }
  [[nodiscard]] int64_t vocabulary() const override { return graph_.vocabulary; }
  std::optional<Start> start(std::span<const int32_t> prompt, const Sampling& sampling,
                             const std::function<bool()>& is_wanted) override;
  int32_t next() override;
  std::span<float> logits() override;
  int32_t redraw(const Sampling& sampling) override;

  // The logits after each token from `first` on. It reuses nothing, and takes the tokens before as a prompt's. The
  // graph needs one more entry point, for the longest run, with the output "logits".
  std::vector<float> score(std::span<const int32_t> tokens, int64_t first);
  // Adds as many of the tokens to the caches as one run takes, and returns its entry point.
  size_t append(std::span<const int32_t> tokens);
  // Keeps so many of the cached tokens, or none if the rings have since lost some that the next would see.
  void rewind(int64_t length);

 private:
  void check(std::span<const int32_t> tokens, int64_t room) const;
  void run(size_t entry, std::span<const int32_t> tokens);
  void write_sampling(const Sampling& sampling, size_t position);
  int32_t draw_after(int32_t token);
  int32_t read_token();

  DecoderGraph graph_;
  Runner& runner_;
  std::vector<int32_t> cached_;
  int64_t furthest_ = 0;  // The most that were cached since the caches were last empty; rings have lost as much.
  Sampling sampling_;
  std::optional<int32_t> drawn_;  // The token after those.
  std::vector<float> logits_;     // The host's copy of that token's.
  bool has_logits_ = false;
};

}  // namespace tachy
