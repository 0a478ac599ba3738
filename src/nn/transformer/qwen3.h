// Qwen3 as a part of another model. `w` is what transformers calls a `Qwen3Model`.
#pragma once

#include "nn/transformer/decoder.h"

namespace tachy::nn {

struct Qwen3Config {
  int64_t vocabulary = 0;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t hidden = 0;
  float epsilon = 1e-6F;
  float theta = 1e6F;

  [[nodiscard]] DecoderLayer layer() const;
};

// The token table, [vocabulary, width].
Value qwen3_embeddings(const Weights& w, const Qwen3Config& config);

// The rows after the last norm, from i32 `tokens` [batch, rows] at positions 0, 1 and so on. Attention is causal, so
// padding on the right changes no true row, and needs no mask.
Value qwen3_encode(Value tokens, const Weights& w, const Qwen3Config& config);

// Where some rows stand in their sequences, which may have `capacity` rows.
struct Continuation {
  Value positions;  // i32 [batch, rows, 1]
  Value first;      // An i32 input [batch], the first of each sequence's positions.
  int64_t capacity = 0;
};
// The same from embeddings x [batch, rows, width], after the rows of earlier calls, whose keys and values it caches.
Value qwen3_continue(Value x, const Continuation& at, const Weights& w, const Qwen3Config& config);

}  // namespace tachy::nn
