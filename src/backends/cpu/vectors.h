// Arithmetic on runs of floats, in the widest vectors that the processor has. Runs have any length and alignment.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"
#include "graph/functions.h"

namespace tachy::cpu {

// From and to neighbouring elements of any type, with the bits that `quant/formats.h` gives.
void widen(DType dtype, const std::byte* in, int64_t count, float* out);
void narrow(DType dtype, const float* in, int64_t count, std::byte* out);

void fill(float value, int64_t count, float* out);

// `b` is read only by functions of two elements. `index` is the first element's in row-major order, and must be even
// for `turn_pairs`, as must `count`. For `rotate` the run starts a block, and ends one or the row.
void apply(Fn fn, const float* a, const float* b, int64_t index, int64_t count, float* out);

float reduce(Reduction reduction, const float* in, int64_t count);

// Replaces x with softmax(scale x), for a positive scale.
void softmax(float* x, int64_t count, float scale);

}  // namespace tachy::cpu
