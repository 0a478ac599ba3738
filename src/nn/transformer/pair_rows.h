// For checkpoints whose rotary embedding turns column j of a head with column j + `turned` / 2.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// Reorders each run of `turned` rows of a projection's matrix, so that the columns which turn together come out side by
// side. A query's product with a key stays the same if both are reordered.
inline Value pair_rows(Value matrix, int64_t turned) {
  const Value halves = reshape(matrix, {matrix.dim(0) / turned, 2, turned / 2, matrix.dim(1)});
  return reshape(permute(halves, {0, 2, 1, 3}), matrix.shape());
}

}  // namespace tachy::nn
