// CLIP's text encoder.
#pragma once

#include <optional>

#include "nn/weights.h"

namespace tachy::nn {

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

// Tokens i32 [1, rows] to every output [1, rows, width]; or with `row`, i32 [1, 1], only to that one.
Value clip_text(Value tokens, const Weights& w, const ClipConfig& config, std::optional<Value> row = std::nullopt);

}  // namespace tachy::nn
