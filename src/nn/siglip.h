// The SigLIP vision tower, as PaliGemma uses it.
#pragma once

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

inline constexpr int64_t kSiglipPatch = 14;
inline constexpr int64_t kSiglipHeadDim = 72;

// Images [n, height, width, 3] in [-1, 1] to tokens [n, patches, `width`]. Each image attends only to itself.
Value siglip(Value images, const Weights& w, int64_t width, int64_t hidden, int64_t depth);

}  // namespace tachy::nn
