#include "tasks/image/tiles.h"

#include <algorithm>

#include "core/error.h"
#include "engine/checks.h"

namespace tachy {
namespace {

constexpr int64_t kColours = 3;

std::vector<Stretch> stretches(int64_t side, int64_t stride, int64_t overlap) {
  std::vector<Stretch> all;
  for (int64_t start = 0; start < side; start += stride)
    all.push_back({start, std::min(stride + overlap, side - start)});
  return all;
}

// Fades from the end of `before` into the start of `after`, over `count` items of `size` values.
void fade(std::span<const float> before, std::span<float> after, int64_t count, int64_t size) {
  before = before.last(count * size);
  for (int64_t item = 0; item < count; ++item) {
    const float share = static_cast<float>(item) / static_cast<float>(count);
    for (int64_t i = item * size; i < (item + 1) * size; ++i) after[i] = before[i] * (1 - share) + after[i] * share;
  }
}

void to_bytes(std::span<const float> values, uint8_t* bytes) {
  if (!all_finite(values)) {
    throw Error("the image is not finite; the weights or the latents may be damaged, or need a wider --precision");
  }
  for (const float x : values) *bytes++ = static_cast<uint8_t>(std::rint(std::clamp(x / 2 + 0.5F, 0.0F, 1.0F) * 255));
}

}  // namespace

ImageTiles::ImageTiles(int64_t height, int64_t width, int64_t tile)
    : stride_(tile == 0 || tile >= std::max(height, width) ? std::max(height, width) : tile * 3 / 4),
      overlap_(tile / 4),
      down_(stretches(height, stride_, overlap_)),
      across_(stretches(width, stride_, overlap_)) {}

io::Image ImageTiles::join(const Decode& decode) const {
  io::Image image{down_.back().start + down_.back().length, across_.back().start + across_.back().length};
  image.rgb.resize(image.height * image.width * kColours);
  std::vector<std::vector<float>> latest(across_.size());  // Of each column of tiles.
  for (const Stretch& down : down_) {
    for (size_t column = 0; column < across_.size(); ++column) {
      const Stretch& across = across_[column];
      const int64_t line = across.length * kColours;
      std::vector<float> tile = decode(down, across);
      if (down.start > 0) fade(latest[column], tile, std::min(overlap_, down.length), line);
      for (int64_t row = 0; row < down.length; ++row) {
        const std::span own = std::span(tile).subspan(row * line, line);
        if (column > 0) {
          const int64_t left = across_[column - 1].length * kColours;
          fade(std::span(latest[column - 1]).subspan(row * left, left), own, std::min(overlap_, across.length),
               kColours);
        }
        if (row >= stride_) continue;
        to_bytes(own.first(std::min(stride_, across.length) * kColours),
                 &image.rgb[((down.start + row) * image.width + across.start) * kColours]);
      }
      latest[column] = std::move(tile);
    }
  }
  return image;
}

}  // namespace tachy
