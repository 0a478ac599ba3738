#include "nn/volume.h"

#include <fmt/core.h>

#include <algorithm>

namespace tachy::nn {
namespace {

// 1 in the picture and 0 in the margin: [height, width, 1].
Value picture(Value x, int64_t margin) {
  const int64_t height = x.dim(1);
  const int64_t width = x.dim(2);
  std::vector<float> mask(height * width);
  for (int64_t row = 0; row < height - margin; ++row) std::fill_n(&mask[row * width], width - margin, 1.0F);
  return x.graph().tensor(fmt::format("picture {} {} {}", height, width, margin),
                          HostTensor::from(DType::f32, {height, width, 1}, std::move(mask)));
}

Value flat(Value filter) { return reshape(filter, {filter.dim(0), element_count(filter.shape()) / filter.dim(0)}); }

// [frames, height / 2, width / 2, 2, 2 * channels]
Value in_squares(Value x) {
  return permute(reshape(x, {x.dim(0), x.dim(1) / 2, 2, x.dim(2) / 2, 2 * x.dim(3)}), {0, 1, 3, 2, 4});
}

Value joined(Value squares) {
  return reshape(squares, {squares.dim(0), squares.dim(1), squares.dim(2), 2 * squares.dim(4)});
}

}  // namespace

Value causal_convolution(Value x, int64_t margin, Value filter) {
  std::vector<int64_t> taps;
  for (const int64_t frame : {-2, -1, 0}) {
    for (const int64_t row : {-1, 0, 1}) {
      for (const int64_t column : {-1, 0, 1}) taps.push_back((frame * x.dim(1) + row) * x.dim(2) + column);
    }
  }
  return convolve(x * picture(x, margin), flat(filter), taps);
}

// As a 2×2 filter over joined pixels.
Value halving_convolution(Value x, int64_t margin, Value filter) {
  const Value squares = in_squares(x);
  const int64_t width = squares.dim(2);
  const Value mask = reshape(picture(squares, margin / 2), {squares.dim(1), width, 1, 1});
  return convolve(joined(squares * mask), flat(join_pixels(pad(pad(filter, 1, 0, 1), 2, 0, 1))),
                  {0, 1, width, width + 1});
}

Value join_pixels(Value x) { return joined(in_squares(x)); }

}  // namespace tachy::nn
