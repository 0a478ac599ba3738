// The text that π0-FAST reads, as each trainer writes it.
#pragma once

#include "tasks/policy/processing/processing.h"

namespace tachy::pi0_fast {

// It ends in a second start-of-text token.
class LerobotPrompt final : public Processing {
  [[nodiscard]] std::vector<int32_t> tokens(const PolicySpec& spec, const PolicyTokenizer& tokenizer,
                                            std::string_view task, std::span<const double> state) const override;
};

// The task is in lower case, and keeps its line breaks.
class OpenpiPrompt final : public Processing {
  [[nodiscard]] std::vector<int32_t> tokens(const PolicySpec& spec, const PolicyTokenizer& tokenizer,
                                            std::string_view task, std::span<const double> state) const override;
};

}  // namespace tachy::pi0_fast
