#include "quant/formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tachy {
namespace {

// e4m3 is a sign, four bits of exponent biased by 7, and three of fraction.
constexpr uint8_t kE4m3Sign = 0x80;
constexpr uint8_t kE4m3Nan = 0x7F;
constexpr uint32_t kE4m3Rebias = (127 - 7) << 3;
constexpr int kE4m3DroppedBits = 20;
constexpr float kE4m3MinNormal = 0x1p-6F;
constexpr float kE4m3SubnormalStep = 0x1p-9F;
constexpr uint8_t kE2m1Sign = 8;
constexpr uint8_t kE8m0Nan = 0xFF;

// Drops a float's low bits. A carry out of the fraction raises the exponent, as it should.
uint32_t round_off(float value, int dropped) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t odd = (bits >> dropped) & 1;
  return (bits + (1U << (dropped - 1)) - 1 + odd) >> dropped;
}

template <class T>
T element(const std::byte* base, int64_t index) {
  T value;
  std::memcpy(&value, base + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

}  // namespace

uint16_t to_bf16(float value) { return std::isnan(value) ? 0x7FFF : static_cast<uint16_t>(round_off(value, 16)); }

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint8_t to_e4m3(float value) {
  if (std::isnan(value)) return kE4m3Nan;
  const float size = std::min(std::abs(value), kE4m3Max);
  const uint32_t code = size < kE4m3MinNormal ? static_cast<uint32_t>(std::rint(size / kE4m3SubnormalStep))
                                              : round_off(size, kE4m3DroppedBits) - kE4m3Rebias;
  return static_cast<uint8_t>(std::signbit(value) ? code | kE4m3Sign : code);
}

float from_e4m3(uint8_t bits) {
  const uint32_t code = bits & 0x7FU;
  if (code == kE4m3Nan) return std::numeric_limits<float>::quiet_NaN();
  const float size = code < 8 ? static_cast<float>(code) * kE4m3SubnormalStep
                              : std::bit_cast<float>((code + kE4m3Rebias) << kE4m3DroppedBits);
  return (bits & kE4m3Sign) != 0 ? -size : size;
}

uint8_t to_e2m1(float value) {
  if (std::isnan(value)) return 0;
  // Steps are a half below 2, one below 4, and two from there on.
  const float size = std::min(std::abs(value), kE2m1Max);
  const float code = size < 2 ? std::rint(size * 2) : size < 4 ? std::rint(size) + 2 : std::rint(size / 2) + 4;
  return static_cast<uint8_t>(code) | (std::signbit(value) ? kE2m1Sign : 0);
}

uint8_t to_e8m0(float value) {
  if (std::isnan(value)) return kE8m0Nan;
  const float size = std::min(std::abs(value), 0x1p127F);
  return size <= 0x1p-127F ? 0 : (std::bit_cast<uint32_t>(size) + 0x7FFFFF) >> 23;
}

float from_e8m0(uint8_t bits) {
  return bits == kE8m0Nan ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, bits - 127);
}

int8_t to_i8(float value) {
  return static_cast<int8_t>(std::isnan(value) ? 0 : std::rint(std::clamp(value, -kI8Max, kI8Max)));
}

float load_element(DType dtype, const std::byte* base, int64_t index) {
  switch (dtype) {
    case DType::bf16: return from_bf16(element<uint16_t>(base, index));
    case DType::e4m3: return from_e4m3(element<uint8_t>(base, index));
    case DType::i32: return static_cast<float>(element<int32_t>(base, index));
    case DType::u8: return element<uint8_t>(base, index);
    case DType::i8: return element<int8_t>(base, index);
    case DType::e2m1: return from_e2m1(element<uint8_t>(base, index / 2) >> (index % 2 * 4));
    case DType::e8m0: return from_e8m0(element<uint8_t>(base, index));
    case DType::f32: break;
  }
  return element<float>(base, index);
}

}  // namespace tachy
