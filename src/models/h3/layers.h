// What H3's networks share.
#pragma once

#include <string>

#include "nn/transformer/rotary.h"

namespace tachy::h3 {

// Rotary embeddings over time, row and column. The first 6 * `axis_pairs` columns of a head turn, each with the one
// half that many further on, and the others stay.
class Rotary3d {
 public:
  // `positions` is [1, rows, 3]. `part` is the start of its weights' names.
  Rotary3d(Value positions, int64_t head_dim, int64_t axis_pairs, float theta, std::string part);

  // Reorders a weight or a bias of whole heads, so that each pair lies side by side and turns in a matmul's epilogue.
  // A query's product with a key does not notice.
  [[nodiscard]] Value paired(Value weight) const;
  [[nodiscard]] Value rotate(Value pairs) const { return rotary_.rotate(pairs); }

 private:
  nn::Rotary rotary_;
  int64_t pairs_;
  std::string part_;
};

// diffusers' SwiGLU feed-forward, whose first matrix has the values' rows and then the gates'.
enum class Biases : uint8_t { without, with };
Value swiglu(Value x, const nn::Weights& w, int64_t hidden, Biases biases);

// The reference keeps its convolutions in float32, and a plan rounds theirs to bf16. Over these channels, and with
// these weights, one is X W + (x - X) W + x (w - W) for the rounded X and W. That is x w, and keeps 16 bits of it.
Value split_channels(Value x);
Value split_weights(Value w, int64_t channel_axis);

}  // namespace tachy::h3
