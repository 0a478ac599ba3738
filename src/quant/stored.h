// Weights that a checkpoint holds quantised.
#pragma once

#include <filesystem>
#include <optional>

#include "core/tensor.h"
#include "quant/precision.h"

namespace tachy {

// An element is its code, times its block's scale, times the tensor's, times its column's factor.
struct StoredMatrix {
  HostTensor codes;   // [outputs, K]
  HostTensor scales;  // [outputs, blocks]
  int64_t block = 0;  // How many columns share a scale.
  // f32 [1]. Stacked experts have [outputs, 1], with one value throughout each projection of each expert.
  std::optional<HostTensor> tensor_scale;
  std::optional<HostTensor> input_factors;  // f32 [K]. AWQ's, which a matmul applies to its input instead.
  bool rotated =
      false;  // Whether the codes stand for the rows after `Fn::rotate`, which came after the factors' undoing.
};

// How such a checkpoint asks to be run.
struct StoredPrecision {
  Precision precision{};
  std::optional<std::filesystem::path> calibration;
  bool plain = true;  // As in PlanOptions.
};

}  // namespace tachy
