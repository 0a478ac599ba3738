// What commonly comes just before a quantiser, for `tachy bench quant` to time and for tests to check.
#pragma once

#include <array>
#include <functional>

#include "graph/quantize.h"
#include "nn/weights.h"

namespace tachy::nn {

enum class Producer : uint8_t { none, rms_norm, layer_norm, residual_norm, bias_gelu, gated, relu_squared, fp8_input };
inline constexpr auto kProducerNames = std::to_array<std::string_view>(
    {"none", "RMSNorm", "LayerNorm", "residual + RMSNorm", "bias + GELU", "gated SiLU", "squared ReLU", "FP8 input"});

// Gives an operand of this name and type.
using Operand = std::function<Value(const std::string&, DType)>;

// Codes and scales in a single pass, so NVFP4's tensor scale is a calibrated one; after a residual, the sum too.
std::vector<Value> produce_and_quantize(Producer producer, Format format, const Operand& operand, const Weights& w);

}  // namespace tachy::nn
