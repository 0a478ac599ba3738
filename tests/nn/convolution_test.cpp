// Convolutions with a margin. The others are among the operations' cases.
#include "nn/spatial/convolution.h"

#include <gtest/gtest.h>

#include "backends/cpu/cpu.h"
#include "core/error.h"
#include "support/reference.h"
#include "support/run.h"

namespace tachy::test {
namespace {

constexpr int64_t kFrames = 4;
constexpr int64_t kHeight = 6;
constexpr int64_t kWidth = 10;
constexpr int64_t kMargin = 2;
constexpr int64_t kChannels = 21;  // So that taps straddle the CPU's chunks, and bf16 pads them.
constexpr int64_t kOutputs = 5;

struct Filter {
  int64_t frames;
  int64_t stride;
  int64_t before;  // The zeros above and to the left.
};

// The textbook's sums, over the image alone.
Numbers convolved(const Numbers& x, const Numbers& w, const Filter& filter) {
  const auto pixel = [&](int64_t frame, int64_t row, int64_t column, int64_t channel) {
    if (frame < 0 || row < 0 || row >= kHeight || column < 0 || column >= kWidth) return 0.0;
    return x[((frame * (kHeight + kMargin) + row) * (kWidth + kMargin) + column) * kChannels + channel];
  };
  const int64_t down = kHeight / filter.stride;
  const int64_t across = kWidth / filter.stride;
  const int64_t inputs = filter.frames * 9 * kChannels;
  Numbers out(kFrames * down * across * kOutputs);
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t place = i / kOutputs;
    for (int64_t k = 0; k < inputs; ++k) {
      const int64_t tap = k / kChannels;
      out[i] +=
          w[i % kOutputs * inputs + k] * pixel(place / across / down + tap / 9 + 1 - filter.frames,
                                               place / across % down * filter.stride + tap / 3 % 3 - filter.before,
                                               place % across * filter.stride + tap % 3 - filter.before, k % kChannels);
    }
  }
  return out;
}

void expect_textbook_sums(const Filter& filter, const Shape& padding) {
  const HostTensor x = uniform(1, {kFrames, kHeight + kMargin, kWidth + kMargin, kChannels});
  const bool is_3d = filter.frames > 1;
  const HostTensor w =
      uniform(2, is_3d ? Shape{kOutputs, filter.frames, 3, 3, kChannels} : Shape{kOutputs, 3, 3, kChannels});
  Graph graph;
  graph.begin_entry("test");
  const Value weight = permute(graph.tensor("w", w), is_3d ? Shape{0, 4, 1, 2, 3} : Shape{0, 3, 1, 2});
  const Value y =
      nn::convolution(graph.input("x", DType::f32, x.shape), weight,
                      {.stride = {filter.stride}, .padding = padding, .margin = nn::Margin{kMargin, kMargin}});
  graph.output("y", slice(slice(y, 1, 0, kHeight / filter.stride), 2, 0, kWidth / filter.stride));
  const Outputs expected{{"y", convolved(numbers_of(x), numbers_of(w), filter)}};
  EXPECT_LE(error(Reference(graph).run({{"x", x}}), expected), 1e-6);
  EXPECT_LE(error(Runner(graph, cpu::load).run({{"x", x}}), expected), 1e-6);
  // In FP8 too, it is only rounded to bf16.
  const double narrow = error(Runner(graph, cpu::load, {.precision = Precision::fp8}).run({{"x", x}}), expected);
  EXPECT_GT(narrow, 1e-4);
  EXPECT_LT(narrow, 0.01);
}

TEST(Margin, ACausalConvolutionSeesNoMarginAndNoLaterFrame) { expect_textbook_sums({3, 1, 1}, {2, 1, 1}); }

TEST(Margin, NoImageOfABatchSeesAnother) { expect_textbook_sums({1, 1, 1}, {1}); }

TEST(Margin, AStridedConvolutionPadsBelowAndToTheRight) { expect_textbook_sums({1, 2, 0}, {0}); }

TEST(Margin, AStridedConvolutionMayPadOnBothSides) { expect_textbook_sums({1, 2, 1}, {1}); }

TEST(Margin, AFilterThatWouldReadPastItIsRefused) {
  Graph graph;
  graph.begin_entry("test");
  const Value x = graph.input("x", DType::f32, {2, 8, 8, 4});
  const Value w = graph.tensor("w", uniform(1, {5, 4, 3, 3}));
  EXPECT_NO_THROW(nn::convolution(x, w, {.padding = {1}, .margin = nn::Margin{1, 1}}));
  EXPECT_THROW(nn::convolution(x, w, {.padding = {1}, .margin = nn::Margin{0, 1}}), Error);
  EXPECT_THROW(nn::convolution(x, w, {.padding = {1}, .margin = nn::Margin{1, 0}}), Error);
  EXPECT_THROW(nn::convolution(x, w, {.padding = {0}, .margin = nn::Margin{1, 1}}), Error);
  EXPECT_THROW(nn::convolution(x, w, {.padding = {1}, .dilation = {2}, .margin = nn::Margin{1, 1}}), Error);
  EXPECT_THROW(nn::convolution(x, w, {.stride = {2}, .margin = nn::Margin{1, 1}}), Error);
}

}  // namespace
}  // namespace tachy::test
