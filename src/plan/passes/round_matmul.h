// One matmul in one precision. Quantisation is written with ordinary ops, so fusion moves it into whichever step makes
// the value, and folding moves that of the weights into the set-up.
#pragma once

#include <map>

#include "graph/stored.h"
#include "plan/sites.h"

namespace tachy {

struct Rounding {
  Precision precision{};
  const Site* site = nullptr;
  size_t index = 0;          // Of the site.
  bool as_measured = false;  // Whether the site's ranges hold here.
  bool block_scales = true;  // These two as in PlanOptions.
  bool plain = false;
  bool split = false;  // Whether bf16 takes each operand as a sum of two, for 16 bits at three times the work.

  [[nodiscard]] std::optional<float> range() const { return as_measured ? site->range : std::nullopt; }
};

// Casts a concat's parts, which their makers can do; casting the whole would take a step.
Value cast_parts(Value x, DType dtype);

// A convolution has no narrower precision: a row's scale would not hold for its neighbours.
Value bf16_convolution(Value unfolded, Value w);

// The format of the weights, unless the matmul is to be in fp32 or bf16: by choice, or because its shape is unfit.
std::optional<Format> weight_format(Value x, const Rounding& rounding);

// What the site's smoothing and outliers leave of its weights, quantised. They may be a stack of matrices, each with so
// many `outputs`.
QuantizedWeights quantize_weights(Value w, int64_t outputs, Format format, const Site& site, bool plain);

// Remembers weights, which every entry point and denoising step asks for again. One serves one graph.
class MatmulRounder {
 public:
  Value round(Value x, Value w, const Rounding& rounding);
  // What is quantised of x in the site's own precision: it may be smoothed, lack its outliers, and be rotated.
  Value main_input(Value x, Value w, const Site& site, bool plain);
  // What w has become, if `round` has quantised all its columns; or else w.
  [[nodiscard]] Value as_rounded(Value w) const;
  // As `find_stored`; of the whole stack, if w is selected from one.
  const std::optional<QuantizedWeights>& stored(Value w);

 private:
  const QuantizedWeights* kept_as_stored(Value w, Format format, const Site& site);
  const QuantizedWeights& weights(Value w, Format format, const Rounding& rounding);

  std::map<NodeId, std::optional<QuantizedWeights>> stored_;
  std::map<std::pair<NodeId, Format>, QuantizedWeights> quantized_;
  std::map<NodeId, QuantizedWeights> whole_;  // Those of them that have no side path.
};

}  // namespace tachy
