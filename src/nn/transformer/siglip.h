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
  // If set, the position table is a square of this side, which is stretched over a square image of any size, as in
  // SmolVLM. Otherwise it has a row for each patch.
  int64_t table_side = 0;
};

// Images [n, height, width, 3] in [-1, 1] to tokens [n, patches, `config.width`]. Each image attends only to itself.
// Layer N's output is tapped as "vision.N".
Value siglip(Value images, const Weights& w, const SiglipConfig& config);

}  // namespace tachy::nn
