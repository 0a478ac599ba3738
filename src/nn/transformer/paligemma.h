// The parts of PaliGemma: SigLIP's image tokens and a text's go through Gemma as one sequence.
#pragma once

#include "nn/transformer/decoder.h"

namespace tachy::nn::paligemma {

inline constexpr int64_t kPatch = 14;
inline constexpr float kEpsilon = 1e-6F;

struct Stack {
  int64_t width = 0;
  int64_t hidden = 0;  // Of the MLP.
  int64_t depth = 0;
};

// The published model's sizes.
inline constexpr Stack kVision{1152, 4304, 27};
inline constexpr Stack kLanguage{2048, 16384, 18};
inline constexpr int64_t kHeadDim = 256;
inline constexpr int64_t kVocabulary = 257152;

// Images [batch * cameras, side, side, 3] in [-1, 1] to tokens [batch, tokens, `width`], one camera after another.
Value encode_images(Value images, const Weights& w, const Stack& vision, int64_t width, int64_t batch);
// Rows of the token table, scaled as Gemma's layers take them.
Value embed(Value table, Value tokens);

// Gemma's RMS norm, whose weight is stored as an offset from one.
Value norm(Value x, const Weights& w);
DecoderLayer layer(const Stack& stack);
// At positions 0 to `rows` - 1.
Rotary rotary(Graph& graph, int64_t rows, int64_t head_dim, bool bf16_frequencies);

}  // namespace tachy::nn::paligemma
