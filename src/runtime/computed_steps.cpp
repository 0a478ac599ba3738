#include "runtime/computed_steps.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <string>

#include "core/error.h"

namespace tachy {

std::vector<int64_t> computed_steps_named(std::string_view text, int64_t total) {
  const auto refuse = [&] {
    return Error(
        "the computed steps are '{:.100}'; expected a count up to {}, or steps that rise from 0 to at most {}, such as "
        "0,{},{}",
        text, total, total - 1, (total - 1) / 2, total - 1);
  };
  std::string bare(text);
  std::erase(bare, ' ');
  std::vector<int64_t> steps;
  for (const auto word : std::views::split(std::string_view(bare), ',')) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), steps.emplace_back());
    if (error != std::errc() || end != word.end()) throw refuse();
  }
  if (steps.size() == 1 && steps[0] > 0 && steps[0] <= total) {
    const int64_t count = steps[0];
    steps = {0};
    // Evenly, from the first to the last. Halves go to the even step.
    while (std::ssize(steps) < count) {
      steps.push_back(
          std::lrint(static_cast<double>(std::ssize(steps) * (total - 1)) / static_cast<double>(count - 1)));
    }
  }
  if (steps.empty() || steps.front() != 0 || steps.back() >= total ||
      std::ranges::adjacent_find(steps, std::greater_equal()) != steps.end()) {
    throw refuse();
  }
  return steps;
}

}  // namespace tachy
