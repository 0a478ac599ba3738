// Joins matrices that a file holds one by one, such as the experts of a layer.
#pragma once

#include "io/tensors/quantized_weights.h"

namespace tachy::io {

// Replaces the `parts`, in their order, by a copy: the stack `name`, [count, N, K]. Each keeps its codes and scales.
// Throws, naming `origin`, unless all are there and are stored alike.
void stack_matrices(ModelWeights& weights, const std::vector<std::string>& parts, const std::string& name,
                    int64_t count, const std::string& origin);

}  // namespace tachy::io
