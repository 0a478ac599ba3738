#include "nn/weights.h"

#include <cmath>

#include "graph/ops.h"

namespace tachy::nn {

Value RandomWeights::load(Graph& graph, const std::string& name, const Shape& shape) {
  uint32_t seed = seed_;
  for (const char letter : name) seed = random_bits(seed, static_cast<uint8_t>(letter));
  const Value key = graph.tensor(name, HostTensor::from<uint32_t>(DType::i32, {1}, {seed >> 8}));
  // A matrix keeps its input's variance; a vector is a bias or a norm's weight.
  const float range = shape.size() == 1
                          ? 0.5F
                          : std::sqrt(3.0F * static_cast<float>(shape[0]) / static_cast<float>(element_count(shape)));
  return cast(random(key, shape) * range, DType::bf16);
}

}  // namespace tachy::nn
