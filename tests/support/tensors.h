// Seeded inputs and weights, and how results are compared.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "nn/weights.h"
#include "quant/formats.h"

namespace tachy::test {

using Numbers = std::vector<double>;
using Inputs = std::map<std::string, HostTensor>;
using Outputs = std::map<std::string, Numbers>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

inline HostTensor tensor_of(DType dtype, const Shape& shape, const std::vector<float>& elements) {
  const auto converted = [&](auto convert) {
    std::vector<decltype(convert(0.0F))> narrow(elements.size());
    std::ranges::transform(elements, narrow.begin(), convert);
    return HostTensor::from(dtype, shape, std::move(narrow));
  };
  switch (dtype) {
    case DType::bf16: return converted(to_bf16);
    case DType::e4m3: return converted(to_e4m3);
    case DType::i32: return converted([](float x) { return static_cast<int32_t>(x); });
    case DType::u8: return converted([](float x) { return static_cast<uint8_t>(x); });
    default: break;
  }
  return HostTensor::from(dtype, shape, elements);
}

inline Numbers numbers_of(const HostTensor& tensor) {
  Numbers numbers(element_count(tensor.shape));
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = load_element(tensor.dtype, tensor.data.get(), i);
  return numbers;
}

inline HostTensor counts_of(const std::vector<int32_t>& counts) {
  return HostTensor::from(DType::i32, {std::ssize(counts)}, counts);
}

// In [-range, range).
inline HostTensor uniform(uint32_t seed, const Shape& shape, DType dtype = DType::f32, float range = 1) {
  std::vector<float> elements(element_count(shape));
  for (uint32_t i = 0; i < elements.size(); ++i) {
    elements[i] = (static_cast<float>(random_bits(seed, i) >> 8) * 0x1p-23F - 1) * range;
  }
  return tensor_of(dtype, shape, elements);
}

// [batch, rows, columns], with NaN in every row past `base + counts[b]`.
inline HostTensor padded(const HostTensor& sequences, const std::vector<int32_t>& counts, int64_t base = 0) {
  const Shape& shape = sequences.shape;
  const Numbers numbers = numbers_of(sequences);
  std::vector<float> elements(numbers.begin(), numbers.end());
  for (int64_t row = 0; row < row_count(shape); ++row) {
    if (row % shape[1] >= base + counts[row / shape[1]]) std::fill_n(&elements[row * shape[2]], shape[2], kNan);
  }
  return tensor_of(sequences.dtype, shape, elements);
}

// Weights in host memory, as a checkpoint's are. Matrices keep their input's variance.
class HostWeights final : public nn::WeightSource {
 public:
  Value load(Graph& graph, const std::string& name, const Shape& shape) override {
    const float depth = static_cast<float>(element_count(shape)) / static_cast<float>(shape[0]);
    const float range = shape.size() == 1 ? 0.5F : std::sqrt(3 / depth);
    if (!tensors_.contains(name)) tensors_[name] = uniform(1000 + tensors_.size(), shape, DType::bf16, range);
    return graph.tensor(name, tensors_[name]);
  }

  Numbers operator[](const std::string& name) const { return numbers_of(tensors_.at(name)); }

 private:
  std::map<std::string, HostTensor> tensors_;
};

// Relative L2, or absolute where the truth's norm is below one: a lone sum may cancel. Infinite if there is a NaN.
inline double error(const Numbers& found, const Numbers& truth) {
  if (found.size() != truth.size()) return INFINITY;
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < truth.size(); ++i) {
    difference += (found[i] - truth[i]) * (found[i] - truth[i]);
    size += truth[i] * truth[i];
  }
  return std::isnan(difference) ? INFINITY : std::sqrt(difference / std::max(size, 1.0));
}

// That of the worst output.
inline double error(const Outputs& found, const Outputs& truth) {
  double worst = found.size() == truth.size() ? 0 : INFINITY;
  for (const auto& [name, numbers] : truth) worst = std::max(worst, error(found.at(name), numbers));
  return worst;
}

// Sets an output's padding rows, which may hold anything, to zero.
inline void clear_padding(const Graph& graph, size_t entry, const Inputs& inputs, Outputs& outputs) {
  const Graph::Entry& ports = graph.entries().at(entry);
  for (const auto& [name, id] : ports.outputs) {
    const Node& node = graph[id];
    if (!node.length) continue;
    const auto input = std::ranges::find(ports.inputs, node.length->counts, [](const auto& in) { return in.second; });
    const auto counts = inputs.at(input->first).as<int32_t>();
    for (int64_t row = 0; row < row_count(node.shape); ++row) {
      if (row % node.shape[1] < node.length->base + counts[row / node.shape[1]]) continue;
      std::fill_n(&outputs.at(name)[row * node.shape[2]], node.shape[2], 0.0);
    }
  }
}

}  // namespace tachy::test
