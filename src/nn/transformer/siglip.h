// The SigLIP vision tower, as transformers' SiglipVisionModel without its pooling head.
#pragma once

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

struct SiglipConfig {
  int64_t width = 0;
  int64_t hidden = 0;  // Of the MLP.
  int64_t depth = 0;
  int64_t heads = 0;
  int64_t patch = 0;
  float epsilon = 1e-6F;
  Fn activation = Fn::gelu_tanh;
};

// Images [n, height, width, 3] in [-1, 1] to tokens [n, patches, `config.width`]. Each image attends only to itself.
// Layer N's output is tapped as "vision.N".
Value siglip(Value images, const Weights& w, const SiglipConfig& config);

}  // namespace tachy::nn
