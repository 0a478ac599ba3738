#include "engine/request/frames.h"

#include <gtest/gtest.h>

#include <cmath>

namespace tachy {
namespace {

// The same floats go through the vector code as planes, and through the general code from right to left.
TEST(Frames, PlanesRoundAsOtherLayoutsDo) {
  std::vector<float> values{-0.0019F, 1.0019F};
  for (int halves = 0; halves <= 510; ++halves) {
    const float value = static_cast<float>(halves) / 510;
    values.insert(values.end(), {std::nextafter(value, -1.0F), value, std::nextafter(value, 2.0F)});
  }
  const int64_t width = std::ssize(values);
  for (int64_t i = 0; i < 2 * width; ++i) values.push_back(values[i + 100]);
  const std::vector<float> reversed(values.rbegin(), values.rend());
  const ArrayView planes{ElementType::parse("<f4"), {1, width, 3}, {0, 4, 4 * width}, values.data()};
  const ArrayView other{planes.type, planes.shape, {0, -4, -4 * width}, &reversed.back()};
  for (const Rounding rounding : {Rounding::nearest, Rounding::down}) {
    EXPECT_EQ(convert_frame(planes, rounding, "a").rgb, convert_frame(other, rounding, "b").rgb);
  }
}

}  // namespace
}  // namespace tachy
