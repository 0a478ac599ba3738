#include "tasks/policy/normalized_frames.h"

#include "nn/layers.h"

namespace tachy {

Value normalized_frames(Value pixels, std::span<const Camera> cameras, int64_t ticks) {
  const int64_t batch = pixels.dim(0);
  const int64_t count = std::ssize(cameras);
  const int64_t height = cameras.front().height;
  const int64_t width = cameras.front().width;
  // Every mode is linear, so what it makes of black and of white says all.
  const auto normalized = [&](double level) {
    std::vector<float> values;
    for (const Camera& camera : cameras) {
      for (const size_t i : {0, 1, 2}) values.push_back(static_cast<float>(camera.normalizer.normalize(level, i)));
    }
    return reshape(nn::constant(pixels.graph(), values), {count, 1, 3});
  };
  const Value black = normalized(0);
  const Value step = (normalized(1) - black) / 255;
  const Value rows = reshape(pixels, {batch, count, ticks * height, 3 * width});
  return reshape(rows * tile(step, 3 * width) + tile(black, 3 * width), {batch * count * ticks, height, width, 3});
}

}  // namespace tachy
