// How a model asks for its weights: by name, with the shape that it expects.
#pragma once

#include <string>
#include <utility>

#include "graph/graph.h"
#include "quant/stored.h"

namespace tachy::nn {

class WeightSource {
 public:
  WeightSource() = default;
  WeightSource(const WeightSource&) = delete;
  WeightSource& operator=(const WeightSource&) = delete;
  virtual ~WeightSource() = default;

  // Throws if the weight is missing or has another shape.
  virtual Value load(Graph& graph, const std::string& name, const Shape& shape) = 0;
  // What a calibration must match.
  virtual std::string fingerprint() { return "made up"; }
  // If some of the weights are stored quantised.
  [[nodiscard]] virtual std::optional<StoredPrecision> stored_precision() const { return std::nullopt; }
};

// Seeded bf16 weights that the set-up makes on the device, sized so that activations neither vanish nor overflow.
class RandomWeights final : public WeightSource {
 public:
  // Vectors, which are biases and norms' weights, lie within a half of `centre`.
  explicit RandomWeights(uint32_t seed, float centre = 0) : seed_(seed), centre_(centre) {}
  Value load(Graph& graph, const std::string& name, const Shape& shape) override;

 private:
  uint32_t seed_;
  float centre_;
};

// The weights under one dotted prefix.
class Weights {
 public:
  Weights(Graph& graph, WeightSource& source) : graph_(&graph), source_(&source) {}

  Weights operator/(const std::string& name) const {
    Weights inner = *this;
    inner.prefix_ += name + ".";
    return inner;
  }
  Weights operator/(int64_t index) const { return *this / std::to_string(index); }

  [[nodiscard]] Value parameter(const std::string& name, const Shape& shape) const {
    return source_->load(*graph_, prefix_ + name, shape);
  }
  [[nodiscard]] Value weight(const Shape& shape) const { return parameter("weight", shape); }
  [[nodiscard]] Value bias(int64_t width) const { return parameter("bias", {width}); }

 private:
  Graph* graph_;
  WeightSource* source_;
  std::string prefix_;
};

}  // namespace tachy::nn
