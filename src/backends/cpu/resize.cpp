#include <algorithm>
#include <cmath>

#include "backends/cpu/steps.h"
#include "core/error.h"

namespace tachy::cpu {
namespace {

constexpr int64_t kChannels = 3;

// A row of `Resize::frames`.
struct Frame {
  int32_t offset;
  int32_t height;
  int32_t width;
  int32_t scaled_height;
  int32_t scaled_width;
};

// The two source pixels, along one axis, that a scaled pixel lies between.
struct Taps {
  int64_t low;
  int64_t high;
  float share;  // Of the high one.

  Taps(int64_t index, int32_t size, int32_t scaled_size) {
    const float ratio = static_cast<float>(size) / static_cast<float>(scaled_size);
    // Torch's builds fuse this product and sum. Rounding between them would move a pixel by 4e-6.
    const float source = std::max(std::fma(static_cast<float>(index) + 0.5F, ratio, -0.5F), 0.0F);
    low = std::min<int64_t>(static_cast<int64_t>(source), size - 1);
    high = std::min<int64_t>(low + 1, size - 1);
    share = source - static_cast<float>(low);
  }

  [[nodiscard]] float blend(float at_low, float at_high) const { return (1 - share) * at_low + share * at_high; }
};

void scale(const Frame& frame, const uint8_t* pixels, const Resize& resize, float* image) {
  const int64_t height = resize.images.shape[1];
  const int64_t width = resize.images.shape[2];
  const int64_t sides = resize.centred ? 2 : 1;
  std::fill_n(image, height * width * kChannels, resize.border);
  image += ((height - frame.scaled_height) / sides * width + (width - frame.scaled_width) / sides) * kChannels;
  for (int64_t y = 0; y < frame.scaled_height; ++y) {
    const Taps rows(y, frame.height, frame.scaled_height);
    for (int64_t x = 0; x < frame.scaled_width; ++x) {
      const Taps columns(x, frame.width, frame.scaled_width);
      for (int64_t channel = 0; channel < kChannels; ++channel) {
        const auto pixel = [&](int64_t row, int64_t column) {
          return static_cast<float>(pixels[frame.offset + (row * frame.width + column) * kChannels + channel]) / 255;
        };
        const auto line = [&](int64_t row) { return columns.blend(pixel(row, columns.low), pixel(row, columns.high)); };
        image[(y * width + x) * kChannels + channel] = rows.blend(line(rows.low), line(rows.high));
      }
    }
  }
}

}  // namespace

void run(const Resize& resize, const std::optional<Length>& /*length*/, const Memory& memory) {
  const auto* pixels = reinterpret_cast<const uint8_t*>(memory.contents(resize.pixels));
  const auto* frames = reinterpret_cast<const Frame*>(memory.contents(resize.frames));
  auto* images = reinterpret_cast<float*>(memory.place(resize.images));
  const int64_t bytes = element_count(resize.pixels.shape);
  const int64_t height = resize.images.shape[1];
  const int64_t width = resize.images.shape[2];
  for (int64_t i = 0; i < resize.images.shape[0]; ++i) {
    const Frame& frame = frames[i];
    if (frame.offset < 0 || frame.height < 1 || frame.width < 1 ||
        int64_t{frame.height} * frame.width > (bytes - frame.offset) / kChannels) {
      throw Error("resize: frame {}, {}x{} at offset {}, is not inside the {} bytes of pixels", i, frame.width,
                  frame.height, frame.offset, bytes);
    }
    if (frame.scaled_height < 0 || frame.scaled_height > height || frame.scaled_width < 0 ||
        frame.scaled_width > width) {
      throw Error("resize: frame {} is to be scaled to {}x{}, which is not inside {}x{}", i, frame.scaled_width,
                  frame.scaled_height, width, height);
    }
    scale(frame, pixels, resize, images + i * height * width * kChannels);
  }
}

}  // namespace tachy::cpu
