// The encoder of T5 1.1 and Flan-T5.
#pragma once

#include "io/json.h"
#include "nn/weights.h"

namespace tachy::flux {

struct T5Config {
  int64_t vocabulary = 0;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;
  int64_t hidden = 0;
  float epsilon = 0;
  int64_t buckets = 0;   // Of the distances between tokens, half for each direction.
  int64_t farthest = 0;  // The distance from which all share a bucket.
};

// From transformers' config.json.
T5Config read_t5_config(const io::Json& json);

// Tokens i32 [1, rows] to [1, rows, width]. Padding is attended to like any other token.
Value encode_t5(Value tokens, const nn::Weights& w, const T5Config& config);

}  // namespace tachy::flux
