// The Swin Transformer, as a backbone that takes images of any size.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "nn/weights.h"

namespace tachy::birefnet {

inline constexpr int64_t kStages = 4;

// The defaults are Swin-L's.
struct SwinConfig {
  int64_t width = 192;
  int64_t window = 12;
  std::array<int64_t, kStages> depths{2, 2, 18, 2};
  std::array<int64_t, kStages> heads{6, 12, 24, 48};
  // What is added to the score of a key that a shift has brought round from the other side. Without it, that is hidden.
  std::optional<float> other_region;
};

// Images [height, width, 3], whose sides are multiples of 4, to each stage's features of each image. Their tokens run
// through the layers together.
std::array<std::vector<Value>, kStages> swin(const std::vector<Value>& images, const nn::Weights& w,
                                             const SwinConfig& c);

}  // namespace tachy::birefnet
