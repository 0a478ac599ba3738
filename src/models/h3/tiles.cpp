#include "models/h3/tiles.h"

#include <algorithm>

#include "models/h3/config.h"

namespace tachy::h3 {
namespace {

constexpr int64_t kTilePixels = 256;
constexpr int64_t kLeastOverlap = 64;

// How much of a tile the one before it covers, and how much of it comes before the next.
int64_t overlap_of(const Tiles& tiles, size_t i) {
  return i == 0 ? 0 : tiles.starts[i - 1] + tiles.size - tiles.starts[i];
}
int64_t kept_of(const Tiles& tiles, size_t i) {
  return (i + 1 < tiles.starts.size() ? tiles.starts[i + 1] : tiles.side) - tiles.starts[i];
}

}  // namespace

// As few tiles as cover the side. What they have to spare widens their overlaps in turn, by a latent at a time.
Tiles::Tiles(int64_t side_pixels, int64_t unit)
    : side(side_pixels / unit), size(std::min(side_pixels, kTilePixels) / unit), starts{0} {
  constexpr int64_t kStride = kTilePixels - kLeastOverlap;
  const int64_t seams = ceil_div(std::max<int64_t>(side_pixels - kTilePixels, 0), kStride);
  const int64_t spare = (kTilePixels + seams * kStride - side_pixels) / kLatentPixels;
  for (int64_t seam = 0; seam < seams; ++seam) {
    const int64_t wider = spare / seams + (seam < spare % seams ? 1 : 0);
    starts.push_back(starts.back() + (kStride - wider * kLatentPixels) / unit);
  }
}

// A tile fades in from the one above it, and then from the one to its left, both as they were made.
std::vector<float> join_tiles(const Tiles& down, const Tiles& across, int64_t frames, int64_t channels,
                              const MakeTile& make) {
  std::vector<float> whole(frames * down.side * across.side * channels);
  std::vector<std::vector<float>> latest(across.starts.size());  // Of each column of tiles.
  const auto at = [&](int64_t frame, int64_t y, int64_t x) {
    return ((frame * down.size + y) * across.size + x) * channels;
  };
  for (size_t row = 0; row < down.starts.size(); ++row) {
    for (size_t column = 0; column < across.starts.size(); ++column) {
      std::vector<float> tile = make(down.starts[row], across.starts[column]);
      const int64_t above = overlap_of(down, row);
      const int64_t left = overlap_of(across, column);
      const int64_t width = kept_of(across, column);
      for (int64_t frame = 0; frame < frames; ++frame) {
        for (int64_t y = 0; y < kept_of(down, row); ++y) {
          float* line =
              &whole[((frame * down.side + down.starts[row] + y) * across.side + across.starts[column]) * channels];
          std::copy_n(&tile[at(frame, y, 0)], width * channels, line);
          if (y < above) fade(&latest[column][at(frame, down.size - above + y, 0)], line, width * channels, y, above);
          for (int64_t x = 0; x < std::min(left, width); ++x) {
            fade(&latest[column - 1][at(frame, y, across.size - left + x)], line + x * channels, channels, x, left);
          }
        }
      }
      latest[column] = std::move(tile);
    }
  }
  return whole;
}

}  // namespace tachy::h3
