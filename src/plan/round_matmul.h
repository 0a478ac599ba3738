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
  size_t index = 0;            // Of the site.
  std::optional<float> range;  // The site's, if it holds here.
  bool block_scales = true;    // As in PlanOptions.
};

// The format of the weights, unless the matmul is to be in fp32 or bf16: by choice, or because its shape is unfit.
std::optional<Format> weight_format(Value x, const Rounding& rounding);

// What the site's smoothing and outliers leave of its input, and of its weights, to be quantised.
Value main_input(Value x, const Site& site);
QuantizedWeights quantize_weights(Value w, Format format, const Site& site);

// Remembers weights, which every entry point and denoising step asks for again. One serves one graph.
class MatmulRounder {
 public:
  Value round(Value x, Value w, const Rounding& rounding);
  // As `find_stored`.
  const std::optional<QuantizedWeights>& stored(Value w);

 private:
  const QuantizedWeights& weights(Value w, Format format, const Site& site);

  std::map<NodeId, std::optional<QuantizedWeights>> stored_;
  std::map<std::pair<NodeId, Format>, QuantizedWeights> quantized_;
};

}  // namespace tachy
