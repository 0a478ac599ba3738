// Depth Anything 3's models of single images: DINOv2, and a DPT head for depth and sky.
#pragma once

#include <array>

#include "nn/weights.h"
#include "tasks/depth/estimator.h"

namespace tachy::da3 {

inline constexpr int64_t kPatch = 14;
inline constexpr int64_t kHeadDim = 64;
inline constexpr size_t kLevels = 4;

// The defaults are DA3METRIC-LARGE's.
struct Config {
  int64_t width = 1024;
  int64_t layers = 24;
  // For each level of the head, from the finest on: the layer that it reads, and what it projects that to.
  std::array<int64_t, kLevels> taps{4, 11, 17, 23};
  std::array<int64_t, kLevels> channels{256, 512, 1024, 1024};
  int64_t features = 256;
};

// Each is [patches down, patches across, width].
using Features = std::array<Value, kLevels>;

// From levels [1, height, width, 3], in whole patches.
Features encode(Value levels, const nn::Weights& w, const Config& c);
depth::Network::Maps decode(const Features& features, const nn::Weights& w, const Config& c);

}  // namespace tachy::da3
