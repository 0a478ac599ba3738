// PyTorch's weight norm. It depends on no request, so the plan folds it at load.
#pragma once

#include <string>

#include "nn/weights.h"

namespace tachy::nn {

// `weight_v`, with each slice along its first axis scaled to the length that `weight_g` gives.
Value normed_weight(const Weights& w, const Shape& shape);

// For `Checkpoint::Rename`: newer releases of PyTorch call those two `parametrizations.weight.original1` and `0`.
std::string usual_weight_norm_name(const std::string& name);

}  // namespace tachy::nn
