// The narrow number formats, one element at a time. Each conversion gives the bits that CUDA's `cvt.rn` does.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"

namespace tachy {

inline constexpr float kE4m3Max = 448;
// Past this, saturating loses more than rounding does.
inline constexpr float kE4m3Saturates = 464;

// Nearest, ties to even.
uint16_t to_bf16(float value);
float from_bf16(uint16_t bits);

// Nearest, ties to even. The format has no infinity, so large values saturate; NaN stays NaN.
uint8_t to_e4m3(float value);
float from_e4m3(uint8_t bits);

// Element `index` of an array of any type.
float load_element(DType dtype, const std::byte* base, int64_t index);

}  // namespace tachy
