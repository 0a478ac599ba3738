#include "tasks/policy/processing/prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/text/spaces.h"

namespace tachy {
namespace {

// NumPy's `digitize` less one, so -1 below the range. Scaling before the shift keeps it exact next to zero.
int bin(double value) { return static_cast<int>(std::clamp(std::floor(value * 128) + 128, -1.0, 255.0)); }

}  // namespace

std::string clean_task(std::string_view task) {
  std::string text(io::trimmed(task));
  std::ranges::replace(text, '_', ' ');
  std::ranges::replace(text, '\n', ' ');
  return text;
}

std::string state_text(std::span<const double> state) {
  std::vector<int> bins(state.size());
  std::ranges::transform(state, bins.begin(), bin);
  return fmt::to_string(fmt::join(bins, " "));
}

std::string task_and_state_text(std::string_view task, std::span<const double> state) {
  return fmt::format("Task: {}, State: {};\nAction: ", clean_task(task), state_text(state));
}

std::vector<int32_t> prompt_tokens(const PolicyTokenizer& tokenizer, PromptFormat format, std::string_view task,
                                   std::span<const double> state) {
  if (format == PromptFormat::own) return tokenizer.encode(task);
  if (format == PromptFormat::task_and_state) return tokenizer.encode(task_and_state_text(task, state));
  if (format == PromptFormat::task_only) return tokenizer.encode(fmt::format("Task: {};\nAction: ", clean_task(task)));
  if (format == PromptFormat::raw_task) return tokenizer.encode(std::string(task) + (task.ends_with('\n') ? "" : "\n"));
  std::vector<int32_t> tokens = tokenizer.encode(clean_task(task));
  tokenizer.append("\n", tokens);
  return tokens;
}

}  // namespace tachy
