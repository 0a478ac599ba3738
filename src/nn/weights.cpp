#include "nn/weights.h"

#include <cmath>

#include "graph/ops.h"

namespace tachy::nn {

Value RandomWeights::load(Graph& graph, const std::string& name, const Shape& shape) {
  uint32_t seed = seed_;
  for (const char letter : name) seed = random_bits(seed, static_cast<uint8_t>(letter));
  const Value key = graph.tensor(name, HostTensor::from<uint32_t>(DType::i32, {1}, {seed >> 8}));
  if (shape.size() == 1) return cast(random(key, shape) * 0.5F + centre_, DType::bf16);
  // A matrix keeps its input's variance. Three dimensions are a stack of matrices, and four a convolution.
  const int64_t fan_in = shape.size() == 3 ? shape[2] : element_count(shape) / shape[0];
  return cast(random(key, shape) * std::sqrt(3.0F / static_cast<float>(fan_in)), DType::bf16);
}

}  // namespace tachy::nn
