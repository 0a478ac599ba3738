// A model sees stored codes and scales as the matrix that they stand for, so it may do anything with that. A matmul
// that still has the matrix's rows can get the codes back.
#pragma once

#include "graph/quantize.h"
#include "quant/stored.h"

namespace tachy {

// The matrix, in float32.
Value add_stored(Graph& graph, const std::string& name, const StoredMatrix& matrix);

struct QuantizedWeights {
  Quantized matrix;
  std::optional<Value> input_factors;  // [K]. They multiply the matmul's input.
  bool rotated = false;                // Whether the input then takes `rotate_blocks`, as the matrix has.
};

// The matrix that they stand for, with the bits that `add_stored` would give.
Value dequantize(const QuantizedWeights& weights);

// If `w` is rows of a result of `add_stored`, in any order, and its scales are those of a format.
std::optional<QuantizedWeights> find_stored(Value w);

}  // namespace tachy
