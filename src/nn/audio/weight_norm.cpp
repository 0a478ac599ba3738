#include "nn/audio/weight_norm.h"

#include "nn/axes.h"

namespace tachy::nn {

Value normed_weight(const Weights& w, const Shape& shape) {
  Shape column(shape.size(), 1);
  column[0] = shape[0];
  const Value lengths = reshape(w.parameter("weight_g", column), {shape[0], 1});
  const Value rows = reshape(w.parameter("weight_v", shape), {shape[0], element_count(shape) / shape[0]});
  return reshape(rows * (lengths * rsqrt(sum(rows * rows, -1))), shape);
}

std::string usual_weight_norm_name(const std::string& name) {
  const size_t at = name.rfind("parametrizations.weight.original");
  return at == std::string::npos ? name : name.substr(0, at) + (name.ends_with('0') ? "weight_g" : "weight_v");
}

}  // namespace tachy::nn
