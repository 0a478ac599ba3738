#include "models/groot/framing.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "nn/layers.h"
#include "nn/spatial/levels.h"

namespace tachy::groot {
namespace {

// Of an image that the model sees. A token stands for 1,024 of them.
constexpr int64_t kMaxPixels = 1 << 20;

double extent(Value x, int64_t axis) { return static_cast<double>(x.dim(axis)); }

// As Python rounds.
int64_t nearest(double size) { return std::max<int64_t>(std::llrint(size), 1); }

Value letterboxed(Value x) {
  const int64_t axis = x.dim(-2) < x.dim(-1) ? -2 : -1;
  const int64_t missing = std::abs(x.dim(-2) - x.dim(-1));
  return pad(cast(x, DType::f32), axis, missing / 2, missing - missing / 2);
}

Value centre_of(Value x, int64_t height, int64_t width) {
  const int64_t top = (x.dim(-2) - height) / 2;
  const int64_t left = (x.dim(-1) - width) / 2;
  return slice(slice(x, -2, top, top + height), -1, left, left + width);
}

void check_area(int64_t height, int64_t width) {
  if (height * width <= kMaxPixels) return;
  throw Error("the model would see images of {}x{}; expected at most {} pixels. Check the cameras' width and height",
              width, height, kMaxPixels);
}

Value with_shorter_side(Value x, int64_t edge) {
  const double scale = static_cast<double>(edge) / std::min(extent(x, -2), extent(x, -1));
  check_area(nearest(extent(x, -2) * scale), nearest(extent(x, -1) * scale));
  return nn::resize_area(x, nearest(extent(x, -2) * scale), nearest(extent(x, -1) * scale));
}

Value zoom_by_area(Value x, const Framing& f) {
  x = with_shorter_side(x, f.edge);
  const auto kept = [&](int64_t axis) { return nearest(std::floor(extent(x, axis) * f.crop)); };
  return with_shorter_side(centre_of(x, kept(-2), kept(-1)), f.edge);
}

Value zoom_bicubically(Value x, const Framing& f) {
  const int64_t kept = nearest(static_cast<double>(f.edge) * f.crop);
  return nn::resize_bicubic(centre_of(nn::resize_bicubic(x, f.edge, f.edge), kept, kept), f.height, f.width);
}

// Qwen's `smart_resize`.
Value to_whole_units(Value x, const Framing& f, int64_t unit) {
  const auto step = static_cast<double>(unit);
  const double pixels = extent(x, -2) * extent(x, -1);
  const int64_t rounded = std::llrint(extent(x, -2) / step) * std::llrint(extent(x, -1) / step) * unit * unit;
  const auto side = [&](double size) {
    if (rounded > f.processor.max_pixels)
      return std::floor(size / std::sqrt(pixels / static_cast<double>(f.processor.max_pixels)) / step);
    if (rounded < f.processor.min_pixels)
      return std::ceil(size * std::sqrt(static_cast<double>(f.processor.min_pixels) / pixels) / step);
    return size / step;
  };
  const int64_t height = nearest(side(extent(x, -2))) * unit;
  const int64_t width = nearest(side(extent(x, -1))) * unit;
  check_area(height, width);
  return nn::resize_bicubic(x, height, width);
}

}  // namespace

Value frame_images(Value frames, const Framing& framing, int64_t unit) {
  Graph& graph = frames.graph();
  const Graph::Scope scope(graph, "frames");
  Value x = permute(frames, {0, 3, 1, 2});
  if (framing.letterbox) x = letterboxed(x);
  x = to_whole_units(framing.by_area ? zoom_by_area(x, framing) : zoom_bicubically(x, framing), framing, unit);
  const auto by_channel = [&](const std::vector<float>& row) { return reshape(nn::constant(graph, row), {3, 1, 1}); };
  return (x / 255 - by_channel(framing.processor.mean)) / by_channel(framing.processor.deviation);
}

}  // namespace tachy::groot
