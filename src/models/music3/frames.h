// The first stage. For each frame, Qwen3 draws a semantic code, and a small depth decoder then draws the residual ones.
// Both run a guided pair. The second stage reads their hidden rows, and not the codes.
#pragma once

#include "models/music3/config.h"

namespace tachy::music3 {

// What is drawn in place of a semantic code when the song is over.
inline constexpr int32_t kEndCode = kSemanticCodes;

// Fills the language model's caches with `tokens`, i32 [2, rows].
void read_tokens(Value tokens, const nn::Continuation& at, const nn::Weights& w, const Config& config);

// What the language model reads next. Before the first frame, that is the prompt's last token alone.
struct LastFrame {
  Value token;     // i32 [2, 1]: that of the semantic code.
  Value residual;  // i32 [2, codebooks - 1]
  Value shares;    // [2]: what the token's embedding is multiplied by, and what the residual codes' are.
};

// Each is an i32 input.
struct Draws {
  Value seeds;  // [codebooks]
  Value given;  // [codebooks]: the codes to take, or -1 to draw them.
  Value zeros;  // [2]
};

struct Frame {
  Value codes;   // [1, 1, codebooks], as floats.
  Value hidden;  // [1, 1, width]: the rows from which they were drawn, mixed as the condition encoder mixes them.
};
Frame next_frame(const LastFrame& last, const nn::Continuation& at, const Draws& draws, const nn::Weights& w,
                 const Config& config);

}  // namespace tachy::music3
