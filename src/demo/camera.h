// How the world looks from above.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "demo/world.h"

namespace tachy::demo {

inline constexpr int kCameraSize = 56;

// A rectangle with rounded corners.
struct Patch {
  Point centre;
  Point half_size;
  float corner = 0;
  std::array<uint8_t, 3> colour{};
};

// From the table upwards. Every world has the same patches, in other places.
std::vector<Patch> patches(const World& world);

// RGB, [kCameraSize, kCameraSize, 3].
std::vector<uint8_t> photograph(const World& world);

}  // namespace tachy::demo
