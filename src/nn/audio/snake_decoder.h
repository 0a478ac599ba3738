// The waveform decoder of DAC and Oobleck: transposed convolutions, each followed by three dilated residual units.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

// The defaults are those of diffusers' Oobleck.
struct SnakeDecoder {
  // A block has `snake1`, `conv_t1` and `res_unit1` to `3`, and a unit `snake1`, `conv1`, `snake2` and `conv2`.
  struct Names {
    std::string in = "conv1", blocks = "block", last_snake = "snake1", out = "conv2";
  };

  std::vector<int64_t> strides;  // Of each block, in the order in which they run.
  std::vector<int64_t> widths;   // After the first convolution, and then after each block.
  int64_t channels = 2;
  bool has_beta = true;  // Then alpha and beta are logarithms. Otherwise alpha is none, and stands for both.
  bool has_last_bias = false;
  bool has_weight_norm = true;
  bool pads_odd_strides = false;  // With an `output_padding` of 1. Otherwise such a block loses its last row.
  Names names;

  // How many samples a latent stands for.
  [[nodiscard]] int64_t hop() const;
  // How many latents to each side a sample depends on, at most.
  [[nodiscard]] int64_t context() const;
};

// One sequence of latents [1, rows, width] to [1, samples, channels], before any tanh. With a `count` [1], the
// sequence ends after so many rows; the others must be finite, and no block may lose a row.
Value decode_waveform(Value latents, const Weights& w, const SnakeDecoder& decoder, std::optional<Value> count = {});

}  // namespace tachy::nn
