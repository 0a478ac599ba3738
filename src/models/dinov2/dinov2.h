// DINOv2, as transformers' Dinov2Model.
#pragma once

#include "graph/graph.h"
#include "io/json.h"
#include "nn/weights.h"

namespace tachy::dinov2 {

// The defaults are facebook/dinov2-small's.
struct Config {
  int64_t width = 384;
  int64_t hidden = 1536;
  int64_t depth = 12;
  int64_t heads = 6;
  int64_t patch = 14;
  int64_t grid = 37;  // Positions are stored for this many patches down and across.
  float epsilon = 1e-6F;
  bool gated = false;  // SwiGLU in place of GELU.
};

Config read_config(const io::Json& json);

// Normalised images [n, height, width, 3], in whole patches, to [n, 1 + patches, `config.width`]: the class token, then
// the patches' tokens row by row.
Value tokens(Value images, nn::WeightSource& weights, const Config& config);

}  // namespace tachy::dinov2
