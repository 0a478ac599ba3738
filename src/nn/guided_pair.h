// Classifier-free guidance. A pair is a batch of two: the first has the condition, and the second does not.
#pragma once

#include "graph/ops.h"

namespace tachy::nn {

// x [1, rows, columns] for both of a pair.
Value for_pair(Value x);

// From the second of the pair, `scale` times as far as the first lies.
Value guide(Value pair, Value scale);

struct GuidedDraw {
  float scale = 1;
  int64_t top_k = 0;            // At most 64.
  bool ranks_unguided = false;  // Whether the first's own logits choose those columns, and not the guided ones.
};
// Draws a column of a pair's logits [2, 1, columns], as `sample` does. `seed` and `given` are i32 [1]; unless `given`
// is negative, it is the result.
Value draw(Value pair, const GuidedDraw& how, Value seed, Value given);

// Added to a logit, it rules the column out. Guidance would turn minus infinity into NaN.
inline constexpr float kRuledOut = -1e9F;

}  // namespace tachy::nn
