// CLIP's text encoder.
#pragma once

#include "io/json.h"
#include "nn/weights.h"

namespace tachy::flux {

struct ClipConfig {
  int64_t vocabulary = 0;
  int64_t rows = 0;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t hidden = 0;
  float epsilon = 0;
  bool quick_gelu = false;  // Or else the exact one.
  // The first of these stands for the text. Older configs name none, and mean the largest token.
  std::optional<int32_t> end_token;
};

// From transformers' config.json.
ClipConfig read_clip_config(const io::Json& json);

// Tokens i32 [1, rows] to the output [1, 1, width] at `row`, i32 [1, 1].
Value pool_clip(Value tokens, Value row, const nn::Weights& w, const ClipConfig& config);

}  // namespace tachy::flux
