// The autoencoder works on overlapping tiles of 256 pixels, which fade into each other. That changes the result, and is
// how the model was released.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace tachy::h3 {

// Along one side, in units of so many pixels.
struct Tiles {
  Tiles(int64_t side_pixels, int64_t unit);

  int64_t side = 0;
  int64_t size = 0;  // Of each tile.
  std::vector<int64_t> starts;
};

// Gives the tile that starts at this row and column, as [frames, its height, its width, channels].
using MakeTile = std::function<std::vector<float>(int64_t top, int64_t left)>;
// Returns [frames, height, width, channels].
std::vector<float> join_tiles(const Tiles& down, const Tiles& across, int64_t frames, int64_t channels,
                              const MakeTile& make);

// Takes `after` from `before` towards itself, by `step` of so many `steps`.
inline void fade(const float* before, float* after, int64_t count, int64_t step, int64_t steps) {
  const float share = static_cast<float>(step) / static_cast<float>(steps);
  for (int64_t i = 0; i < count; ++i) after[i] = before[i] * (1 - share) + after[i] * share;
}

}  // namespace tachy::h3
