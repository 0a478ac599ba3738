// The path of a camera whose actions are relative poses, seen from above.
#pragma once

#include <optional>
#include <span>
#include <string>

namespace tachy {

// As SVG. Without a scale, lengths are in the actions' own units.
std::string plot_path(std::span<const float> actions, std::optional<double> units_per_metre, double fps);

}  // namespace tachy
