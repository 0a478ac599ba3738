#include "engine/request/frames.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/error.h"

namespace tachy {
namespace {

uint8_t to_level(double value, const ElementType& type, Rounding rounding, const std::string& name) {
  double level = type.is_real() ? 255 * value : value;
  // NumPy rounds the product to the array's type. In 16 bits that is too coarse to round down from.
  if (type.size == 4) level = static_cast<float>(level);
  const bool down = rounding == Rounding::down && type.size >= 4;
  // Resizing in float32 can overshoot 0 and 1 by a few ulps; half a level covers that.
  if (level > -0.5 && level < 255.5) return static_cast<uint8_t>(down ? level : level + 0.5);
  throw Error("{} holds {}; expected integers from 0 to 255 or floats from 0 to 1. Send the camera's uint8 frame", name,
              value);
}

// `to_level` for a row of float32 planes, which is how PyTorch holds frames, in a form that compiles to vector
// instructions. `pixels` is scratch space for the row. Returns false if a value is out of range.
bool convert_planes(const std::byte* row, int64_t plane_stride, Rounding rounding, std::span<uint32_t> pixels,
                    uint8_t* rgb) {
  const uint32_t up = rounding == Rounding::nearest ? 1 : 0;
  const int64_t width = std::ssize(pixels);
  uint32_t valid = 1;
#pragma omp simd reduction(& : valid)
  for (int64_t x = 0; x < width; ++x) {
    uint32_t pixel = 0;
#pragma GCC unroll 3
    for (int64_t channel = 0; channel < 3; ++channel) {
      float value = 0;
      std::memcpy(&value, row + channel * plane_stride + x * 4, 4);
      const float halves = 510 * value;  // Counting half levels makes the rounding exact.
      const uint32_t in_range = static_cast<uint32_t>(halves > -1) & static_cast<uint32_t>(halves < 511);
      const auto kept = std::bit_cast<float>(std::bit_cast<uint32_t>(halves) & -in_range);
      valid &= in_range;
      pixel |= (static_cast<int32_t>(kept) + up) / 2 << 8 * channel;
    }
    pixels[x] = pixel;
  }
  // Each pixel overwrites the spare byte of the one before it.
  for (int64_t x = 0; x < width - 1; ++x) std::memcpy(rgb + 3 * x, &pixels[x], 4);
  std::memcpy(rgb + 3 * (width - 1), &pixels.back(), 3);
  return valid != 0;
}

}  // namespace

bool has_frame_shape(const ArrayView& array) {
  const Shape& shape = array.shape;
  if (shape.size() < 3) return false;
  const auto sides = std::span(shape).last(3);
  const auto are_channels = [](int64_t extent) { return extent == 3 || extent == 4; };
  // No camera is this small, but a stack of poses is.
  return (are_channels(sides[0]) || are_channels(sides[2])) && sides[1] > 4;
}

ArrayView channels_last(const ArrayView& array, const std::string& name, io::Alpha alpha) {
  const auto refuse = [&](std::string_view expected) {
    return Error("{} is {}; expected {}", name, describe(array), expected);
  };
  const ElementType& type = array.type;
  if (!type.is_integer() && !type.is_real()) throw refuse("uint8, floats from 0 to 1, or an image file's bytes");
  const std::optional<int64_t> count = count_elements(array.shape, 3 * io::kMaxPhotoPixels);
  if (!count) throw refuse(fmt::format("at most {} pixels. Scale it down", io::kMaxPhotoPixels));
  if (count == 0) throw refuse("a frame that is not empty. Check that the camera has started");

  ArrayView frame = squeeze_to(array, 3);
  if (frame.shape.size() > 3) throw refuse("one frame, not a batch or a history");
  if (alpha == io::Alpha::keep && frame.shape.size() == 3 && frame.shape[2] == 4) {
    if (frame.shape[0] != 3) return frame;
    throw refuse("a shape that shows whether it is RGBA, or has its channels first");
  }
  if (frame.shape.size() < 3 || (frame.shape[0] != 3 && frame.shape[2] != 3)) {
    throw refuse("RGB as [height, width, 3] or [3, height, width], not a grey, depth or RGBA frame");
  }
  if (frame.shape[0] == frame.shape[2]) throw refuse("a shape that shows whether channels come first or last");
  if (frame.shape[0] == 3) {
    std::ranges::rotate(frame.shape, frame.shape.begin() + 1);
    std::ranges::rotate(frame.strides, frame.strides.begin() + 1);
  }
  return frame;
}

io::Image convert_frame(const ArrayView& frame, Rounding rounding, const std::string& name) {
  const int64_t width = frame.shape[1];
  const int64_t channels = frame.shape[2];
  const int64_t stride = frame.strides[1];
  const bool levels = frame.type.is_byte();
  const bool planes =
      frame.type.is_real() && frame.type.size == 4 && !frame.type.swapped && stride == 4 && channels == 3;
  io::Image image{frame.shape[0], width, std::vector<uint8_t>(element_count(frame.shape)), channels};
  std::vector<double> row(levels ? 0 : width);
  std::vector<uint32_t> pixels(planes ? width : 0);
  for (int64_t y = 0; y < image.height; ++y) {
    const auto* start = static_cast<const std::byte*>(frame.data) + y * frame.strides[0];
    if (levels && stride == channels && frame.strides[2] == 1) {
      std::memcpy(&image.rgb[y * width * channels], start, width * channels);
      continue;
    }
    if (planes && convert_planes(start, frame.strides[2], rounding, pixels, &image.rgb[y * width * 3])) continue;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const std::byte* from = start + channel * frame.strides[2];
      uint8_t* to = &image.rgb[y * width * channels + channel];
      if (levels) {
        for (int64_t x = 0; x < width; ++x) to[channels * x] = static_cast<uint8_t>(from[x * stride]);
      } else {
        read_numbers(frame.type, from, stride, row);
        for (int64_t x = 0; x < width; ++x) to[channels * x] = to_level(row[x], frame.type, rounding, name);
      }
    }
  }
  return image;
}

}  // namespace tachy
