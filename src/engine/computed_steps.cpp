#include "engine/computed_steps.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "core/error.h"
#include "io/text/spaces.h"

namespace tachy {

std::vector<int64_t> computed_steps_named(std::string_view text, int64_t total) {
  const auto refuse = [&] {
    return Error(
        "the computed steps are '{:.100}'; expected a count from 1 to {}, or steps that rise from 0 to at most {}, "
        "with commas between them",
        text, total, total - 1);
  };
  std::vector<int64_t> steps;
  for (const auto item : std::views::split(text, ',')) {
    const std::string_view word = io::trimmed({item.begin(), item.end()});
    const auto [end, error] = std::from_chars(word.begin(), word.end(), steps.emplace_back());
    if (error != std::errc() || end != word.end()) throw refuse();
  }
  if (steps.size() == 1) {
    const int64_t count = steps[0];
    if (count < 1 || count > total) throw refuse();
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
