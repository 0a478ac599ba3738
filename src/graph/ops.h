// The op set. Every function checks its operands and throws an Error that names them. Arithmetic gives f32, whatever
// its operands are stored in. Sequences are [batch, rows, columns].
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tachy {

// Pointwise, with NumPy's broadcasting.
Value apply(Fn fn, const std::vector<Value>& operands);
inline Value operator+(Value a, Value b) { return apply(Fn::add, {a, b}); }
inline Value operator-(Value a, Value b) { return apply(Fn::subtract, {a, b}); }
inline Value operator*(Value a, Value b) { return apply(Fn::multiply, {a, b}); }
inline Value operator/(Value a, Value b) { return apply(Fn::divide, {a, b}); }
inline Value operator+(Value a, float b) { return a + a.graph().scalar(b); }
inline Value operator-(Value a, float b) { return a - a.graph().scalar(b); }
inline Value operator*(Value a, float b) { return a * a.graph().scalar(b); }
inline Value operator/(Value a, float b) { return a / a.graph().scalar(b); }
inline Value operator/(float a, Value b) { return b.graph().scalar(a) / b; }
inline Value maximum(Value a, float b) { return apply(Fn::maximum, {a, a.graph().scalar(b)}); }
inline Value minimum(Value a, Value b) { return apply(Fn::maximum, {a * -1, b * -1}) * -1; }
inline Value less(Value a, Value b) { return apply(Fn::less, {a, b}); }
inline Value logical_not(Value condition) { return condition * -1 + 1; }  // Of a 1 or a 0.
inline Value rsqrt(Value x) { return apply(Fn::rsqrt, {x}); }
inline Value exp(Value x) { return apply(Fn::exp, {x}); }
inline Value log(Value x) { return apply(Fn::log, {x}); }
inline Value tanh(Value x) { return apply(Fn::tanh, {x}); }
inline Value sin(Value x) { return apply(Fn::sine, {x}); }
inline Value cos(Value x) { return apply(Fn::cosine, {x}); }
inline Value gelu_erf(Value x) { return apply(Fn::gelu_erf, {x}); }
inline Value gelu_tanh(Value x) { return apply(Fn::gelu_tanh, {x}); }
inline Value silu(Value x) { return apply(Fn::silu, {x}); }
// Rotates columns 0 and 1, 2 and 3, and so on, by the cosine and the sine that `turns` has there.
Value turn_pairs(Value x, Value turns);
Value cast(Value x, DType dtype);
// Uniform in [-1, 1), the same on every back end. `seed` is an i32 [1] below 2^24.
Value random(Value seed, const Shape& shape);

// Each run of `span` columns becomes one column; the last run may be short. The default is the whole row.
Value reduce(Reduction reduction, Value x, int64_t span = 0);
// Undoes a reduction's shape: each column `span` times, up to `columns`.
Value repeat(Value x, int64_t span, int64_t columns);
// The whole row again and again, up to `columns`.
Value tile(Value x, int64_t columns);

// Views: no element moves, unless a reshape's operand is not dense.
Value reshape(Value x, const Shape& shape);
Value slice(Value x, int64_t axis, int64_t begin, int64_t end);
Value permute(Value x, const std::vector<int64_t>& axes);

// Producers write straight into the result. Along the rows of sequences, only the last part may have a length.
Value concat(const std::vector<Value>& parts, int64_t axis);
// Adds so many zeros before and after x along an axis.
Value pad(Value x, int64_t axis, int64_t before, int64_t after);
// Rows of `table` [n, columns] by i32 `indices` [...], as [..., columns]. The table may be a single sequence. Indices
// that have a length are [batch, rows, 1], and give [batch, rows, columns].
Value gather(Value table, Value indices);
// The same, for a choice among a few rows: each reader looks its row up again, so it takes no step and no memory.
Value choose(Value table, Value indices);
// Of each of x's rows, the column that i32 `indices` [..., 1] names. It takes no step either.
Value pick(Value x, Value indices);

// Declares that sequence b of x has only `base + counts[b]` true rows. `counts` is an i32 input [batch].
Value with_length(Value x, Value counts, int64_t base = 0);
// Stores `rows` in `state` [batch, capacity, columns], a ring, from row `base + counts[b]` on. Returns the updated
// state, which later ops must read in place of `state`.
Value write(Value state, Value rows, Value counts, int64_t base = 0);

// x [..., K] times the transpose of w [outputs, K].
Value matmul(Value x, Value w);
// A convolution along the rows of x [..., channels], counted in row-major order: row r is the product of w
// [outputs, taps * channels] with rows `r + taps[0]`, `r + taps[1]`... side by side. Past x's ends lie zeros.
Value convolve(Value x, Value w, const std::vector<int64_t>& taps);

struct KeyValues {
  Value keys;  // Both [batch, rows, kv_heads * head_dim].
  Value values;
};
// Every query [batch, rows, heads * head_dim] attends to the true rows of one or two segments, scaled by 1/√head_dim.
Value attention(Value queries, const std::vector<KeyValues>& segments, int64_t head_dim);
// The same, but query r sees `own`, which has a true row for each query, only up to row r.
Value prefix_attention(Value queries, const KeyValues& prefix, const KeyValues& own, int64_t head_dim);

// How a query's product with a key becomes a score: it is scaled, then capped, then biased.
struct Scores {
  float scale = 1;
  float softcap = 0;  // If set, a score s becomes `softcap * tanh(s / softcap)`.
  // [batch, heads, queries, keys], of which the first three may be 1. Minus infinity hides a key; one must remain.
  std::optional<Value> bias;
};
Value attention(Value queries, const KeyValues& segment, int64_t head_dim, const Scores& scores);

// Rings in which position p of a sequence is row `p % capacity`.
struct Cache {
  KeyValues rings;
  std::optional<KeyValues> codebooks;  // If set, the rings hold what `encode` made with these.
};
// Query r of sequence b stands at `position[b] + r`, and attends to the last `window` positions up to its own, which
// the rings must still hold. `position` is an i32 input [batch].
Value causal_attention(Value queries, const Cache& cache, Value position, int64_t window, int64_t head_dim,
                       float scale);

// Frames of any size as images [n, height, width, 3] in [0, 1]. `pixels` is u8 [bytes]; a row of `frames`, i32 [n, 5],
// holds a frame's offset in it, its height and width, and the height and width to scale it to before it is padded.
Value resize(Value pixels, Value frames, int64_t height, int64_t width, Border border = {});

}  // namespace tachy
