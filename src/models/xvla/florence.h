// The encoder side of Florence-2, as transformers has it: the DaViT vision tower, its projector, and BART's encoder.
#pragma once

#include <vector>

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::xvla {

// The defaults are Florence-2-large's.
struct Davit {
  // It starts with a strided convolution, and each of its blocks attends within windows and then across channels.
  struct Stage {
    int64_t width = 0;
    int64_t depth = 0;
    int64_t heads = 0;
    int64_t groups = 0;  // Of channels.
    int64_t size = 3;    // These three of the convolution.
    int64_t stride = 2;
    int64_t padding = 1;
    bool norm_first = true;
  };

  std::vector<Stage> stages{{256, 1, 8, 8, 7, 4, 3, false}, {512, 1, 16, 16}, {1024, 9, 32, 32}, {2048, 1, 64, 64}};
  int64_t window = 12;
  double mlp_ratio = 4;
  bool qkv_bias = true;
  Fn activation = Fn::gelu_erf;
  int64_t positions = 50;  // Rows of the projector's tables: for a row or a column of tokens, and for a video's frame.
  int64_t frames = 100;
};

struct Bart {
  int64_t width = 1024;
  int64_t hidden = 4096;  // Of the MLP.
  int64_t depth = 12;
  int64_t heads = 16;
  int64_t vocabulary = 51289;
  int64_t positions = 4096;
  Fn activation = Fn::gelu_erf;
  bool scales_text = false;
};

inline constexpr float kNormEpsilon = 1e-5F;  // PyTorch's default, which every layer norm of X-VLA has.

// The queries, keys or values (`part` 0, 1 or 2) of a layer that stores the three as one matrix, and their bias.
Value qkv_product(Value x, const nn::Weights& w, int64_t part);
Value qkv_bias(const nn::Weights& w, int64_t width, int64_t part);
// x W for a W of [inputs, outputs], or some rows of one. It is never quantised, as stored codes run the other way.
Value project_transposed(Value x, Value w);

// Normalised images [n, height, width, 3] to tokens [n, 1 + places, `width`], of which the first is the others' mean.
// Older checkpoints store the last matrix `transposed`.
Value encode_views(Value images, const nn::Weights& w, const Davit& davit, int64_t width, bool transposed);

// One view's tokens [batch, tokens, width], followed by the text's, through the encoder. Padding is attended to.
Value encode_with_text(Value view, Value tokens, const nn::Weights& w, const Bart& bart);

}  // namespace tachy::xvla
