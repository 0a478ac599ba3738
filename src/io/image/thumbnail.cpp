#include "io/image/thumbnail.h"

#include <webp/encode.h>

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "io/image/resize.h"

namespace tachy::io {

std::string encode_thumbnail(const Image& image, int64_t side) {
  constexpr float kQuality = 80;
  const int64_t longest = std::max({image.height, image.width, side});
  const auto scaled = [&](int64_t pixels) { return static_cast<int>(std::max<int64_t>(1, pixels * side / longest)); };
  const int height = scaled(image.height);
  const int width = scaled(image.width);
  const Image small = resize_levels(Filter::bilinear, image.rgb, image.height, image.width, height, width);
  uint8_t* bytes = nullptr;
  const size_t size = WebPEncodeRGB(small.rgb.data(), width, height, 3 * width, kQuality, &bytes);
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(bytes, WebPFree);
  if (size == 0) throw Error("cannot encode a WebP image of {}x{}", width, height);
  return {bytes, bytes + size};
}

}  // namespace tachy::io
