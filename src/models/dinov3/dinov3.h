// DINOv3, as transformers' DINOv3ViTModel.
#pragma once

#include <set>

#include "graph/graph.h"
#include "io/json.h"
#include "nn/weights.h"

namespace tachy::dinov3 {

// The defaults are ViT-S/16's.
struct Config {
  int64_t width = 384;
  int64_t hidden = 1536;
  int64_t depth = 12;
  int64_t heads = 6;
  int64_t patch = 16;
  int64_t registers = 4;
  float epsilon = 1e-5F;
  float theta = 100;
  Fn activation = Fn::gelu_erf;
  bool gated = false;
  std::set<std::string> biased{"q_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};
};

Config read_config(const io::Json& json);

// Normalised images [n, height, width, 3], in whole patches, to [n, 1 + registers + patches, `config.width`]: the class
// token, the registers, then the patches' tokens row by row.
Value tokens(Value images, nn::WeightSource& weights, const Config& config);

}  // namespace tachy::dinov3
