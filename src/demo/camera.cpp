#include "demo/camera.h"

#include <algorithm>
#include <cmath>

namespace tachy::demo {
namespace {

using Colour = std::array<uint8_t, 3>;

constexpr Colour kTable{40, 44, 52};
constexpr Colour kFinger{245, 245, 245};
constexpr std::array<Colour, kBlockNames.size()> kBlockColours{{{235, 60, 55}, {55, 200, 85}, {50, 130, 250}}};
constexpr std::array<Colour, kZoneNames.size()> kZoneColours{{{205, 180, 50}, {135, 60, 165}}};
constexpr Point kFingerHalfSize{0.014F, 0.045F};

// Negative inside.
float distance_to_edge(const Patch& patch, Point point) {
  const float x = std::abs(point.x - patch.centre.x) - patch.half_size.x + patch.corner;
  const float y = std::abs(point.y - patch.centre.y) - patch.half_size.y + patch.corner;
  return (x > 0 && y > 0 ? std::sqrt(x * x + y * y) : std::max(x, y)) - patch.corner;
}

}  // namespace

std::vector<Patch> patches(const World& world) {
  std::vector<Patch> all{{{0.5F, 0.5F}, {0.6F, 0.6F}, 0, kTable}};
  for (size_t i = 0; i < world.zones.size(); ++i) {
    all.push_back({world.zones[i], {kZoneRadius, kZoneRadius}, kZoneRadius, kZoneColours[i]});
  }
  for (size_t i = 0; i < world.blocks.size(); ++i) {
    all.push_back({world.blocks[i], {kBlockRadius, kBlockRadius}, 0.015F, kBlockColours[i]});
  }
  const float spread = world.state()[2] * 2 * kBlockRadius + kFingerHalfSize.x;
  for (const float side : {-spread, spread}) {
    all.push_back({{world.gripper.x + side, world.gripper.y}, kFingerHalfSize, 0.01F, kFinger});
  }
  return all;
}

std::vector<uint8_t> photograph(const World& world) {
  const auto middle_of = [](size_t pixel) { return (static_cast<float>(pixel) + 0.5F) / kCameraSize; };
  std::vector<uint8_t> rgb(size_t{kCameraSize} * kCameraSize * 3);
  for (const Patch& patch : patches(world)) {
    for (size_t pixel = 0; pixel < rgb.size() / 3; ++pixel) {
      const Point point{middle_of(pixel % kCameraSize), middle_of(pixel / kCameraSize)};
      const float covered = std::min(0.5F - distance_to_edge(patch, point) * kCameraSize, 1.0F);
      for (size_t channel = 0; covered > 0 && channel < 3; ++channel) {
        uint8_t& value = rgb[3 * pixel + channel];
        value = static_cast<uint8_t>(std::lerp(value, patch.colour[channel], covered));
      }
    }
  }
  return rgb;
}

}  // namespace tachy::demo
