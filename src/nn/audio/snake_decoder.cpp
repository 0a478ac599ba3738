#include "nn/audio/snake_decoder.h"

#include <array>
#include <ranges>

#include "graph/building.h"
#include "nn/audio/weight_norm.h"
#include "nn/axes.h"
#include "nn/spatial/convolution.h"

namespace tachy::nn {
namespace {

constexpr int64_t kTaps = 7;
constexpr std::array<int64_t, 3> kDilations{1, 3, 9};

Value activate(Value x, const Weights& w, const SnakeDecoder& decoder) {
  const auto parameter = [&](const char* name) { return reshape(w.parameter(name, {1, x.dim(-1), 1}), {x.dim(-1)}); };
  const Value alpha = decoder.has_beta ? exp(parameter("alpha")) : parameter("alpha");
  const Value beta = decoder.has_beta ? exp(parameter("beta")) : alpha;
  const Value wave = sin(x * alpha);
  return x + wave * wave * (1 / (beta + 1e-9F));
}

// Where a sequence ends, if that is before its last row.
struct End {
  std::optional<Value> count;
  int64_t rows = 0;  // Of the latents, which `count` counts.

  // Puts the zeros after it that a filter must find there, at any rate.
  [[nodiscard]] Value clear(Value x) const {
    if (!count) return x;
    const int64_t rate = x.dim(1) / rows;
    return x * less(reshape(range(x.graph(), x.dim(1)), {x.dim(1), 1}), *count * static_cast<float>(rate));
  }
};

Value filter_of(const Weights& w, const Shape& shape, const SnakeDecoder& decoder) {
  return decoder.has_weight_norm ? normed_weight(w, shape) : w.weight(shape);
}

// It keeps the length, and needs no padded copy: past the ends of one sequence lie zeros.
Value centred(Value x, Value filter, int64_t dilation = 1) {
  std::vector<int64_t> taps;
  taps.reserve(filter.dim(2));
  for (int64_t tap = 0; tap < filter.dim(2); ++tap) taps.push_back((tap - filter.dim(2) / 2) * dilation);
  return convolve(x, reshape(permute(filter, {0, 2, 1}), {filter.dim(0), filter.dim(1) * filter.dim(2)}), taps);
}

Value convolve_layer(Value x, const Weights& w, int64_t width, int64_t taps, int64_t dilation,
                     const SnakeDecoder& decoder) {
  return centred(x, filter_of(w, {width, x.dim(-1), taps}, decoder), dilation) + w.bias(width);
}

Value block(Value x, const Weights& w, int64_t width, int64_t stride, const End& end, const SnakeDecoder& decoder) {
  const Value filter = filter_of(w / "conv_t1", {x.dim(-1), width, 2 * stride}, decoder);
  const int64_t extra = decoder.pads_odd_strides ? stride % 2 : 0;
  x = end.clear(activate(x, w / "snake1", decoder));
  x = transposed_convolution(x, filter, {stride}, {ceil_div(stride, 2)}, {extra});
  x = x + (w / "conv_t1").bias(width);
  for (int number = 1; const int64_t dilation : kDilations) {
    const Weights unit = w / ("res_unit" + std::to_string(number++));
    Value h = end.clear(activate(x, unit / "snake1", decoder));
    h = convolve_layer(h, unit / "conv1", width, kTaps, dilation, decoder);
    x = x + convolve_layer(activate(h, unit / "snake2", decoder), unit / "conv2", width, 1, 1, decoder);
  }
  return x;
}

}  // namespace

int64_t SnakeDecoder::hop() const {
  int64_t samples = 1;
  for (const int64_t stride : strides) samples *= stride;
  return samples;
}

int64_t SnakeDecoder::context() const {
  int64_t reach = kTaps / 2;
  for (const int64_t stride : strides | std::views::reverse) {
    for (const int64_t dilation : kDilations) reach += kTaps / 2 * dilation;
    reach = ceil_div(reach + 1, stride) + 1;  // The first 1 is for a row that an odd stride loses.
  }
  return reach + kTaps / 2;
}

Value decode_waveform(Value latents, const Weights& w, const SnakeDecoder& decoder, std::optional<Value> count) {
  expect(latents.rank() == 3 && latents.dim(0) == 1, "waveform decoder", "needs [1, rows, width]", {latents});
  const SnakeDecoder::Names& names = decoder.names;
  const End end{count, latents.dim(1)};
  Value x = convolve_layer(end.clear(latents), w / names.in, decoder.widths[0], kTaps, 1, decoder);
  for (int64_t i = 0; i < std::ssize(decoder.strides); ++i) {
    x = block(x, w / names.blocks / i, decoder.widths[i + 1], decoder.strides[i], end, decoder);
  }
  const Value filter = filter_of(w / names.out, {decoder.channels, x.dim(-1), kTaps}, decoder);
  x = centred(end.clear(activate(x, w / names.last_snake, decoder)), filter);
  return decoder.has_last_bias ? x + (w / names.out).bias(decoder.channels) : x;
}

}  // namespace tachy::nn
