// The decoder of Gemma 4, Qwen3 and Llama, over a run of tokens that continues what its caches hold.
#pragma once

#include "models/decoder/config.h"
#include "nn/weights.h"

namespace tachy::decoder {

// All entry points of a graph must agree on these.
struct CacheOptions {
  int64_t context = 0;
  int64_t longest_run = 0;  // Of tokens in one call.
  // If set, the caches that grow with the context are quantised, except the last, whose errors no later layer dilutes.
  int key_bits = 0;
  int value_bits = 0;

  // A run is written before it attends, so a ring holds that beside a window.
  [[nodiscard]] int64_t capacity(const Layer& layer) const {
    return std::min(context, layer.window.value_or(context) + longest_run - 1);
  }
};

struct Tokens {
  Value ids;        // i32 [1, rows, 1], perhaps with a length.
  Value positions;  // The same.
  Value first;      // The first of those again, as an i32 input [1].
};

// [1, rows, vocabulary]. Where nothing reads them, all that is left of the graph is what fills the caches.
// Layer N's choice of experts is tapped as "experts.N".
Value logits(const Tokens& tokens, nn::WeightSource& source, const Config& config, const CacheOptions& caches);

}  // namespace tachy::decoder
