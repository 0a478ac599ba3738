// Rotary position embeddings.
#pragma once

#include "graph/ops.h"
#include "nn/weights.h"

namespace tachy::nn {

// Which two of a head's columns turn together: neighbours, or one from each half of those that turn.
enum class Pairs : uint8_t { adjacent, halves };
// Turns each head of x [..., heads * head_dim] by `angles` [..., pairs]. Columns past twice that stay as they are.
Value rotate(Value x, Value angles, int64_t head_dim, Pairs pairs);

// In float32, as the references compute them.
std::vector<float> rotary_frequencies(int64_t head_dim, float theta);

// Rotary position embedding, for checkpoints that pair column j of a head with column j + head_dim / 2.
class Rotary {
 public:
  // At positions 0 to `rows` - 1. A PyTorch model that was cast to bf16 has `bf16_frequencies`.
  Rotary(Graph& graph, int64_t rows, int64_t head_dim, float theta, bool bf16_frequencies = false);
  // At `positions`, i32 [batch, rows, 1], with a frequency for each pair. It needs no table.
  Rotary(Value positions, const std::vector<float>& frequencies);
  // At `positions` [batch, rows, axes]. Pair j turns with axis `axes[j]`.
  Rotary(Value positions, const std::vector<float>& frequencies, const std::vector<int64_t>& axes);
  // At `positions` [batch, rows, axes]. Each axis in turn has so many columns of a head, as a head of its own.
  static Rotary by_axis(Value positions, const std::vector<int64_t>& columns, float theta);
  // At `positions`, i32 [batch, rows], all below this one's `rows`.
  [[nodiscard]] Rotary at(Value positions) const;

  [[nodiscard]] int64_t head_dim() const { return turns_.dim(-1); }
  // Projects x to `heads` rotated heads. Within each, the columns come out with the pairs side by side, which keeps
  // the rotation local; a query's product with a key does not notice, as both are reordered alike.
  [[nodiscard]] Value project(Value x, const Weights& w, int64_t heads) const;
  // The same, with a bias.
  [[nodiscard]] Value linear(Value x, const Weights& w, int64_t heads) const;
  // `project`, with an RMS norm of each head before it is rotated.
  [[nodiscard]] Value project_and_norm(Value x, const Weights& w, int64_t heads, const Weights& norm,
                                       float epsilon) const;
  // For checkpoints whose pairs already lie side by side.
  [[nodiscard]] Value rotate(Value pairs) const;

 private:
  [[nodiscard]] Value project_pairs(Value x, const Weights& w, int64_t heads) const;

  Value turns_;
};

}  // namespace tachy::nn
