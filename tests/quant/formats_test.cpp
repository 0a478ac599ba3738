#include "quant/formats.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>

namespace tachy {
namespace {

// Codes 0 to 126, as torch decodes float8_e4m3fn.
constexpr std::array<float, 127> kE4m3{
    0,           0.001953125, 0.00390625,  0.005859375, 0.0078125,   0.009765625, 0.01171875,  0.013671875, 0.015625,
    0.017578125, 0.01953125,  0.021484375, 0.0234375,   0.025390625, 0.02734375,  0.029296875, 0.03125,     0.03515625,
    0.0390625,   0.04296875,  0.046875,    0.05078125,  0.0546875,   0.05859375,  0.0625,      0.0703125,   0.078125,
    0.0859375,   0.09375,     0.1015625,   0.109375,    0.1171875,   0.125,       0.140625,    0.15625,     0.171875,
    0.1875,      0.203125,    0.21875,     0.234375,    0.25,        0.28125,     0.3125,      0.34375,     0.375,
    0.40625,     0.4375,      0.46875,     0.5,         0.5625,      0.625,       0.6875,      0.75,        0.8125,
    0.875,       0.9375,      1,           1.125,       1.25,        1.375,       1.5,         1.625,       1.75,
    1.875,       2,           2.25,        2.5,         2.75,        3,           3.25,        3.5,         3.75,
    4,           4.5,         5,           5.5,         6,           6.5,         7,           7.5,         8,
    9,           10,          11,          12,          13,          14,          15,          16,          18,
    20,          22,          24,          26,          28,          30,          32,          36,          40,
    44,          48,          52,          56,          60,          64,          72,          80,          88,
    96,          104,         112,         120,         128,         144,         160,         176,         192,
    208,         224,         240,         256,         288,         320,         352,         384,         416,
    448};

TEST(E4m3, EveryCodeStandsForTorchsValue) {
  for (int code = 0; code < std::ssize(kE4m3); ++code) {
    EXPECT_EQ(from_e4m3(code), kE4m3[code]);
    EXPECT_EQ(from_e4m3(code | 0x80), -kE4m3[code]);
    EXPECT_EQ(to_e4m3(kE4m3[code]), code);
    EXPECT_EQ(to_e4m3(-kE4m3[code]), code | 0x80);
  }
}

TEST(E4m3, RoundsToNearestAndEveryTieToEven) {
  for (int code = 0; code + 1 < std::ssize(kE4m3); ++code) {
    const float tie = (kE4m3[code] + kE4m3[code + 1]) / 2;
    EXPECT_EQ(to_e4m3(std::nextafter(tie, 0.0F)), code);
    EXPECT_EQ(to_e4m3(std::nextafter(tie, INFINITY)), code + 1);
    EXPECT_EQ(to_e4m3(tie), code + code % 2);
    EXPECT_EQ(to_e4m3(-tie), (code + code % 2) | 0x80);
  }
}

// Here torch differs: it gives NaN past 464.
TEST(E4m3, Saturates) {
  for (const float large : {449.0F, 464.0F, 480.0F, 1e30F, INFINITY}) {
    EXPECT_EQ(from_e4m3(to_e4m3(large)), kE4m3Max);
    EXPECT_EQ(from_e4m3(to_e4m3(-large)), -kE4m3Max);
  }
}

TEST(E4m3, KeepsNan) {
  EXPECT_EQ(to_e4m3(NAN), 0x7F);
  EXPECT_TRUE(std::isnan(from_e4m3(0x7F)));
  EXPECT_TRUE(std::isnan(from_e4m3(0xFF)));
}

TEST(Bf16, IsAFloatsUpperHalf) {
  EXPECT_EQ(to_bf16(1), 0x3F80);
  EXPECT_EQ(to_bf16(-0.0F), 0x8000);
  EXPECT_EQ(to_bf16(-INFINITY), 0xFF80);
  EXPECT_EQ(from_bf16(0xC049), -3.140625F);
}

// The last tie, above the largest finite value, goes to infinity.
TEST(Bf16, RoundsToNearestAndEveryTieToEven) {
  for (uint32_t code = 0; code < 0x7F80; ++code) {
    const auto tie = std::bit_cast<float>(code << 16 | 0x8000);
    ASSERT_EQ(to_bf16(from_bf16(code)), code);
    ASSERT_EQ(to_bf16(std::nextafter(tie, 0.0F)), code);
    ASSERT_EQ(to_bf16(std::nextafter(tie, INFINITY)), code + 1);
    ASSERT_EQ(to_bf16(tie), code + code % 2);
    ASSERT_EQ(to_bf16(-tie), (code + code % 2) | 0x8000);
  }
}

// Plain rounding would make the first infinite and the second zero.
TEST(Bf16, KeepsEveryNan) {
  for (const uint32_t bits : {0x7F800001U, 0xFFFFFFFFU, 0x7FC00000U}) {
    EXPECT_TRUE(std::isnan(from_bf16(to_bf16(std::bit_cast<float>(bits)))));
  }
}

TEST(LoadElement, ReadsEachType) {
  const auto second = [](DType dtype, auto element) {
    const std::array<decltype(element), 2> elements{0, element};
    return load_element(dtype, reinterpret_cast<const std::byte*>(elements.data()), 1);
  };
  EXPECT_EQ(second(DType::f32, 0.1F), 0.1F);
  EXPECT_EQ(second(DType::bf16, uint16_t{0xBFC0}), -1.5F);
  EXPECT_EQ(second(DType::e4m3, uint8_t{0xC4}), -3);
  EXPECT_EQ(second(DType::i32, int32_t{-70'000}), -70'000);
  EXPECT_EQ(second(DType::u8, uint8_t{200}), 200);
}

}  // namespace
}  // namespace tachy
