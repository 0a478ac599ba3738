// What commonly comes just before a quantiser, for `tachy bench quant` to time and for tests to check.
#pragma once

#include <array>
#include <functional>

#include "graph/quantize.h"
#include "nn/layers.h"

namespace tachy::tools {

enum class Producer : uint8_t { none, rms_norm, layer_norm, residual_norm, bias_gelu, gated, relu_squared, fp8_input };
inline constexpr auto kProducerNames = std::to_array<std::string_view>(
    {"none", "RMSNorm", "LayerNorm", "residual + RMSNorm", "bias + GELU", "gated SiLU", "squared ReLU", "FP8 input"});

// Gives an operand of this name and type.
using Operand = std::function<Value(const std::string&, DType)>;

// Codes and scales in a single pass, so NVFP4's tensor scale is a calibrated one; after a residual, the sum too.
inline std::vector<Value> produce_and_quantize(Producer producer, Format format, const Operand& operand,
                                               const nn::Weights& w) {
  constexpr float kEpsilon = 1e-6F;
  constexpr float kCalibratedRange = 16;
  constexpr float kInputScale = 0.25F;
  Value x = producer == Producer::fp8_input ? operand("codes", DType::e4m3) : operand("x", DType::bf16);
  const int64_t width = x.dim(-1);
  std::vector<Value> results;
  switch (producer) {
    case Producer::none: break;
    case Producer::residual_norm:
      x = results.emplace_back(cast(x + operand("y", DType::bf16), DType::bf16));
      [[fallthrough]];
    case Producer::rms_norm: x = nn::rms(x, kEpsilon) * w.weight({width}); break;
    case Producer::layer_norm: x = nn::layer_norm(x, w, kEpsilon); break;
    case Producer::bias_gelu: x = gelu_tanh(x + w.bias(width)); break;
    case Producer::gated: x = silu(x) * operand("y", DType::bf16); break;
    case Producer::relu_squared: x = maximum(x, 0) * maximum(x, 0); break;
    case Producer::fp8_input: x = x * kInputScale; break;
  }
  const Value range = x.graph().tensor("range", HostTensor::from<float>(DType::f32, {1}, {kCalibratedRange}));
  const Quantized quantized = quantize(x, format, largest_of_blocks(x, format), range);
  results.insert(results.end(), {quantized.codes, quantized.scales});
  return results;
}

}  // namespace tachy::tools
