// The path of a camera whose actions are relative poses, seen from above.
#pragma once

#include <span>
#include <string>

#include "models/cosmos3/config.h"

namespace tachy::cli {

// An arm's poses are normalised by its data set's statistics, so they do not compose.
inline bool has_path(const cosmos3::Domain& domain) { return domain.name == "av" || domain.name == "camera_pose"; }

// As SVG.
std::string plot_path(std::span<const float> actions, const cosmos3::Domain& domain, double fps);

}  // namespace tachy::cli
