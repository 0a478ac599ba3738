#include "models/pi0_fast/prompt.h"

#include <algorithm>

#include "io/jinja/text.h"
#include "io/text/spaces.h"

namespace tachy::pi0_fast {
namespace {

std::string prompt_text(std::string_view task, std::span<const double> state) {
  return fmt::format("Task: {}, State: {};\n", task, state_text(state));
}

}  // namespace

std::vector<int32_t> LerobotPrompt::tokens(const PolicySpec& spec, const PolicyTokenizer& tokenizer,
                                           std::string_view task, std::span<const double> state) const {
  const std::vector<int32_t> start = tokenizer.encode("");
  if (start.size() != 1) throw Error("{} starts no text with <bos>; expected PaliGemma's", spec.tokenizer.string());
  std::vector<double> padded(state.begin(), state.end());
  if (spec.pad_state_text) padded.resize(std::max(spec.state_width, spec.settings.state_width));
  std::vector<int32_t> tokens = tokenizer.encode(prompt_text(clean_task(task), padded));
  tokens.push_back(start.front());
  return tokens;
}

std::vector<int32_t> OpenpiPrompt::tokens(const PolicySpec& /*spec*/, const PolicyTokenizer& tokenizer,
                                          std::string_view task, std::span<const double> state) const {
  std::string text = io::jinja::to_utf8(io::jinja::lower_case(io::jinja::plain(io::trimmed(task))));
  std::ranges::replace(text, '_', ' ');
  return tokenizer.encode(prompt_text(text, state));
}

}  // namespace tachy::pi0_fast
