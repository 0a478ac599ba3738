// Decoding an image in overlapping tiles that fade into each other, as diffusers does it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "io/image/image.h"

namespace tachy {

// Along one side of an image, in pixels.
struct Stretch {
  int64_t start = 0;
  int64_t length = 0;
};

class ImageTiles {
 public:
  // `tile` is a multiple of 32. With 0, or one that holds the image, there is a single tile.
  ImageTiles(int64_t height, int64_t width, int64_t tile);

  [[nodiscard]] const std::vector<Stretch>& down() const { return down_; }
  [[nodiscard]] const std::vector<Stretch>& across() const { return across_; }

  // Gives a tile's pixels, [down.length, across.length, 3], from -1 to 1.
  using Decode = std::function<std::vector<float>(const Stretch& down, const Stretch& across)>;
  // Throws if a pixel is not finite.
  [[nodiscard]] io::Image join(const Decode& decode) const;

 private:
  int64_t stride_;
  int64_t overlap_;
  std::vector<Stretch> down_;
  std::vector<Stretch> across_;
};

}  // namespace tachy
