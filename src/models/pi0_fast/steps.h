// The host's side of decoding: launches of the entry points that follow a prefill.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/runner.h"

namespace tachy::pi0_fast {

inline constexpr auto kDecode = "decode";
inline constexpr auto kConfirm = "confirm";

// Of one request.
class Steps {
 public:
  // Runs the entry point `prefill`, whose other inputs have been written.
  Steps(Runner& runner, size_t prefill);

  // Stores a token in a row of the caches, and returns the place of the next among those that are scored.
  size_t next(int32_t token, int64_t row, int64_t position);
  // The first step, if any, at which a token that is not scored would have won.
  [[nodiscard]] std::optional<int64_t> first_overruled();

  [[nodiscard]] const std::vector<float>& logits() const { return logits_; }  // Of the last step.
  [[nodiscard]] const std::vector<std::string>& saturated() const { return saturated_; }

 private:
  void run(size_t entry);

  Runner& runner_;
  size_t decode_;
  size_t confirm_;
  std::vector<float> logits_;
  std::vector<float> hidden_;  // These two of every step.
  std::vector<float> best_;
  std::vector<std::string> saturated_;
};

}  // namespace tachy::pi0_fast
