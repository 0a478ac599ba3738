// The ops that order, mix or pack a row's elements, and so take a step of their own; and routed matmuls, which follow
// two of them.
#pragma once

#include <bit>

#include "graph/ops.h"

namespace tachy {

// The columns of each row's `count` largest elements, as i32, from the largest on. Of equals the first comes first.
Value top_k(Value x, int64_t count);

// A row for each of a sequence's choices, in tiles of one group. The rest of a tile is padding.
struct Groups {
  int64_t count = 0;
  int64_t tile = 1;
  Value slots;    // i32, shaped as the choices: each one's row.
  Value sources;  // i32 [rows]: the sequence's row that made the choice; 0 for padding.
  Value groups;   // i32 [rows]: the group that it chose; -1 for padding.
};
// `choices` is i32 [1, rows, k], each below `count`. Groups come in their order, and rows within one in theirs.
Groups group_rows(Value choices, int64_t count);

// Where `Routine::group` puts things in its one i32 result, whose first element is the number of rows in use.
struct GroupLayout {
  int64_t choices;
  int64_t count;
  int64_t tile;

  int64_t rows = (choices + std::min(count, choices) * (tile - 1)) / tile * tile;
  int64_t slots = 1;
  int64_t sources = slots + choices;
  int64_t groups = sources + rows;
  int64_t size = groups + rows;
};

// `stack` is a matrix for each group, one below the other. A matmul by the result, or by some of its rows, multiplies
// each row of x by its own group's.
Value select(Value stack, const Groups& groups);
// These two take any weights, so that a pass can change a stack: they give w's stack, or w itself if it is not
// selected; and what stands to another such stack as w does to its own.
Value stack_behind(Value w);
Value select_like(Value w, Value stack);
// Weights of one column, as factors of a matmul's outputs.
Value as_output_factors(Value w);

// The orthonormal Walsh-Hadamard transform of each head, whose width is a power of two from 32 to 512.
Value hadamard(Value x, int64_t head_dim);

// Each head as u8: its length n, as a float32; then for each element over max(n, 1e-6), how many of the midpoints
// between centroids lie below it. Codes are packed from the lowest bit on. `codebook` is 4, 8 or 16 rising centroids.
Value encode(Value x, int64_t head_dim, Value codebook);
constexpr int code_bits(int64_t centroids) { return std::countr_zero(static_cast<uint64_t>(centroids)); }
constexpr int64_t coded_bytes(int64_t head_dim, int64_t centroids) { return 4 + head_dim * code_bits(centroids) / 8; }

// Draws a column of one row of logits, as i32; -1 if one is NaN or the largest is not finite. `settings` is f32 [3]: a
// temperature, of which 0 takes the first largest; how many to keep, or 0 for all; and the share of their probability
// to keep, as in transformers. `seed` is i32 [1].
Value sample(Value logits, Value settings, Value seed);
// A column whose probability is below exp(-kSampledRange) of the largest is never drawn.
inline constexpr float kSampledRange = 32;

}  // namespace tachy
