#include "runtime/prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace tachy {
namespace {

// What Python's `str.strip` removes.
constexpr auto kSpaces = std::to_array<std::string_view>(
    {" ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1c",   "\x1d",   "\x1e",   "\x1f",
     "\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
     "\u2007", "\u2008", "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"});

std::string_view strip(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

// NumPy's `digitize` less one, so -1 below the range. Scaling before the shift keeps it exact next to zero.
int bin(float value) { return static_cast<int>(std::clamp(std::floor(value * 128) + 128, -1.0F, 255.0F)); }

}  // namespace

std::string task_and_state_text(std::string_view task, std::span<const float> state) {
  std::string clean(strip(task));
  std::ranges::replace(clean, '_', ' ');
  std::ranges::replace(clean, '\n', ' ');
  std::vector<int> bins(state.size());
  std::ranges::transform(state, bins.begin(), bin);
  return fmt::format("Task: {}, State: {};\nAction: ", clean, fmt::join(bins, " "));
}

}  // namespace tachy
