// T5Gemma's encoder: Gemma 2's layers, in which every token sees every other.
#pragma once

#include "graph/ops.h"
#include "io/json.h"
#include "nn/weights.h"

namespace tachy::stable_audio {

// The defaults are T5Gemma-B's.
struct TextConfig {
  int64_t rows = 256;  // That a prompt is padded to.
  int64_t vocabulary = 256000;
  int64_t layers = 12;
  int64_t width = 768;
  int64_t heads = 12;
  int64_t kv_heads = 12;
  int64_t head_dim = 64;
  int64_t hidden = 2048;
  float epsilon = 1e-6F;
  float theta = 10000;
  float scale = 0.125F;  // Of the scores.
  float softcap = 50;
};

TextConfig read_text_config(const io::Json& file, int64_t rows);

// `tokens` are [batch, rows]. `is_text`, [batch, rows, 1], is 1 for a token and 0 for padding.
Value encode_text(Value tokens, Value is_text, const nn::Weights& w, const TextConfig& c);

}  // namespace tachy::stable_audio
