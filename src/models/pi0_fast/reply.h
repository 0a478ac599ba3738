// What a π0-FAST writes: "Action: ", a chunk's action tokens, and "|".
#pragma once

#include "models/pi0_fast/action_tokenizer.h"
#include "tasks/policy/policy_spec.h"
#include "tasks/policy/processing/policy_tokenizer.h"

namespace tachy::pi0_fast {

struct ReplySettings {
  std::filesystem::path action_tokenizer;
  int64_t skipped_tokens = 128;  // At the vocabulary's end. The action tokens count down from before them.
  int64_t max_tokens = 256;
  bool needs_opening = true;
  int64_t position_gap = 0;  // Between the prompt and the reply.
};

class ReplyFormat {
 public:
  ReplyFormat(const ReplySettings& settings, const PolicyTokenizer& text);

  // Every token that a reply may hold, in rising order.
  [[nodiscard]] std::vector<int32_t> tokens() const;
  [[nodiscard]] int32_t closing() const { return closing_; }
  // Normalised actions [chunk, action_width], from a reply of such tokens. Throws unless it spells exactly those.
  [[nodiscard]] std::vector<float> actions(std::span<const int32_t> reply, const PolicySpec& spec) const;
  [[nodiscard]] std::string identity() const;

 private:
  ActionTokenizer fast_;
  int64_t first_action_;
  bool needs_opening_;
  std::vector<int32_t> opening_;
  int32_t closing_ = 0;
};

}  // namespace tachy::pi0_fast
