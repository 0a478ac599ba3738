#pragma once

#include <fmt/core.h>

#include <span>
#include <string>

namespace tachy {

// How a message refers to one dimension: "state[2] (elbow_flex.pos)", or "state[2]" if there are no names.
inline std::string joint_label(fmt::format_string<size_t&> place, size_t dimension,
                               std::span<const std::string> names) {
  const std::string label = fmt::format(place, dimension);
  return dimension < names.size() ? fmt::format("{} ({})", label, names[dimension]) : label;
}

}  // namespace tachy
