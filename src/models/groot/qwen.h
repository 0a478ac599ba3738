// Qwen3-VL, as far as GR00T runs it.
#pragma once

#include "models/groot/groot.h"

namespace tachy::groot {

// The last layer's output, before any norm. Both are [batch, rows, width].
struct Features {
  Value images;
  Value text;  // A row for each of `tokens`, their padding included.
};

// `images` is [batch * frames, 3, height, width]; `tokens` and `start` are the entry point's inputs.
Features encode_prompt(Value images, Value tokens, Value start, const nn::Weights& w, const nn::Qwen3VlConfig& c,
                       const Bounds& bounds);

}  // namespace tachy::groot
