#pragma once

#include <span>
#include <string>

#include "demo/episode.h"

namespace tachy::demo {

inline constexpr size_t kAnimatedEpisodes = 4;

// An SVG that plays the episodes side by side, again and again.
std::string animate(std::span<const Episode> episodes);

}  // namespace tachy::demo
