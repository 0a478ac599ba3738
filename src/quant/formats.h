// The narrow number formats, one element at a time. Each conversion gives the bits that CUDA's `cvt.rn` does.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/tensor.h"

namespace tachy {

inline constexpr float kE4m3Max = 448;
inline constexpr float kE2m1Max = 6;
inline constexpr float kI8Max = 127;
// Past this, saturating loses more than rounding does.
inline constexpr float kE4m3Saturates = 464;

// Nearest, ties to even.
uint16_t to_bf16(float value);
float from_bf16(uint16_t bits);

// Nearest, ties to even. The format has no infinity, so large values saturate; NaN stays NaN.
uint8_t to_e4m3(float value);
float from_e4m3(uint8_t bits);

// Nearest, ties to even, in the low four bits. Large values saturate; NaN becomes 0.
uint8_t to_e2m1(float value);
inline float from_e2m1(uint8_t bits) {
  static constexpr std::array<float, 16> kValues{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  return kValues[bits % kValues.size()];
}

// A magnitude rounded up to a power of two, from 2^-127 to 2^127; NaN stays NaN.
uint8_t to_e8m0(float value);
float from_e8m0(uint8_t bits);

// Nearest, ties to even, within ±127; NaN becomes 0.
int8_t to_i8(float value);

// Element `index` of an array of any type.
float load_element(DType dtype, const std::byte* base, int64_t index);

}  // namespace tachy
