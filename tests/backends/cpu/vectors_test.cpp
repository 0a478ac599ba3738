#include "backends/cpu/vectors.h"

#include <gtest/gtest.h>

#include <bit>
#include <numeric>

#include "backends/cpu/targets.h"
#include "support/reference.h"

namespace tachy::test {
namespace {

using Vectors = EachTarget;
INSTANTIATE_TEST_SUITE_P(, Vectors, targets(), target_name);

// Every value and every tie of both narrow formats, with the floats on either side.
std::vector<float> boundaries() {
  std::vector<float> floats;
  for (uint32_t upper = 0; upper <= 0xFFFF; ++upper) {
    for (const uint32_t lower : {0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF}) {
      floats.push_back(std::bit_cast<float>(upper << 16 | lower));
    }
  }
  return floats;
}

bool same(float a, float b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

TEST_P(Vectors, ConvertAsTheScalarFormatsDo) {
  const std::vector<float> in = boundaries();
  const int64_t count = std::ssize(in);
  for (const auto& [dtype, fn] : {std::pair(DType::bf16, Fn::to_bf16), std::pair(DType::e4m3, Fn::to_e4m3)}) {
    const HostTensor truth = tensor_of(dtype, {count}, in);
    std::vector<std::byte> codes(truth.bytes());
    std::vector<float> widened(count);
    std::vector<float> rounded(count);
    cpu::narrow(dtype, in.data(), count, codes.data());
    cpu::widen(dtype, codes.data(), count, widened.data());
    cpu::apply(fn, in.data(), nullptr, 0, count, rounded.data());
    EXPECT_TRUE(std::ranges::equal(codes, truth.as<std::byte>())) << to_string(dtype);
    for (int64_t i = 0; i < count; ++i) {
      const float value = load_element(dtype, truth.data.get(), i);
      ASSERT_TRUE(same(widened[i], value) && same(rounded[i], value)) << in[i] << " as " << to_string(dtype);
    }
  }
}

TEST_P(Vectors, TouchNothingPastARunsEnd) {
  for (int64_t count = 1; count < 40; ++count) {
    std::vector<float> in(64, kNan);
    std::iota(in.begin(), in.begin() + count, 1.0F);
    std::vector<float> out(64, -1);
    cpu::apply(Fn::add, in.data(), in.data(), 0, count, out.data());
    EXPECT_EQ(out[count - 1], 2 * count);
    EXPECT_EQ(std::ranges::count(out, -1), 64 - count);
    EXPECT_EQ(cpu::reduce(Reduction::sum, in.data(), count), count * (count + 1) / 2);
  }
}

TEST_P(Vectors, ActivationsAreAccurateToFloatRounding) {
  std::vector<float> in{-1e30F, -1e4F, -200, -1e-20F, 1e-20F, 200, 1e4F, 1e30F};
  for (int i = -20'000; i <= 20'000; ++i) in.push_back(static_cast<float>(i) / 1000);
  std::vector<float> exact_gelus(in.size());
  std::vector<float> gelus(in.size());
  std::vector<float> silus(in.size());
  cpu::apply(Fn::gelu_erf, in.data(), nullptr, 0, std::ssize(in), exact_gelus.data());
  cpu::apply(Fn::gelu_tanh, in.data(), nullptr, 0, std::ssize(in), gelus.data());
  cpu::apply(Fn::silu, in.data(), nullptr, 0, std::ssize(in), silus.data());
  for (size_t i = 0; i < in.size(); ++i) {
    const double x = in[i];
    ASSERT_NEAR(exact_gelus[i], exact_gelu(x), 0x1p-22 * std::min(std::abs(x), std::max(x, 1.0))) << x;
    ASSERT_NEAR(gelus[i], gelu(x), 0x1p-22 * std::min(std::abs(x), std::max(x, 1.0))) << x;
    ASSERT_NEAR(silus[i], x / (1 + std::exp(-x)), 0x1p-22 * std::min(std::abs(x), std::max(x, 1.0))) << x;
  }
}

TEST_P(Vectors, SoftmaxSurvivesLargeScores) {
  std::vector<float> scores{-3e4F, 2e4F, 2e4F - 2};
  cpu::softmax(scores.data(), 3, 0.5F);
  EXPECT_EQ(scores[0], 0);
  EXPECT_NEAR(scores[1], 1 / (1 + std::exp(-1.0)), 2e-7);
  EXPECT_NEAR(scores[2], 1 / (1 + std::exp(1.0)), 2e-7);
}

// A fault upstream must reach the output, where it is caught, and not pass for a key of no weight.
TEST_P(Vectors, SoftmaxKeepsNan) {
  std::vector<float> scores{1, kNan, 2};
  cpu::softmax(scores.data(), 3, 1);
  EXPECT_TRUE(std::isnan(scores[0]));
}

}  // namespace
}  // namespace tachy::test
