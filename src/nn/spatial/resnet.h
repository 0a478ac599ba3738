// torchvision's ResNets, without their pooling and their head.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "nn/weights.h"

namespace tachy::nn {

// With torch's epsilon. A row of x may hold several pixels of so many `channels`.
Value batch_norm(Value x, const Weights& w, int64_t channels);

struct ResNet {
  std::string_view name = "resnet18";
  std::array<int64_t, 4> depths{2, 2, 2, 2};
  bool has_bottlenecks = false;
  bool group_norm = false;  // Of 16 channels, in place of every batch norm.

  static std::vector<std::string_view> names();
  // By its place among those.
  static ResNet published(size_t index);
};

// What a checkpoint calls its top modules: as torchvision does, or by their places in a `torch.nn.Sequential`.
enum class Modules : uint8_t { named, numbered };

// Normalised images [n, height, width, 3] to features [n, height / 32, width / 32, 512 or 2048], rounded up.
Value resnet(Value images, const Weights& w, const ResNet& c, Modules modules);

}  // namespace tachy::nn
