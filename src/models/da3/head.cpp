// The DPT head. Its maps are [height, width + 1, channels]: they carry a margin, so that no convolution pads a copy.
#include "models/da3/da3.h"
#include "nn/layers.h"
#include "nn/spatial/resampling.h"

namespace tachy::da3 {
namespace {

constexpr nn::Margin kMargin{.columns = 1};
constexpr int64_t kHidden = 32;  // Of each output's last layer.
constexpr float kSkyScore = 0.3F;

Value relu(Value x) { return maximum(x, 0); }

Value filter(Value x, Value weight) { return nn::convolution(x, weight, {.padding = {1}, .margin = kMargin}); }

Value conv3x3(Value x, const nn::Weights& w, int64_t outputs) {
  return filter(x, w.weight({outputs, x.dim(-1), 3, 3})) + w.bias(outputs);
}

Value rounded(Value x) { return cast(cast(x, DType::bf16), DType::f32); }

// The reference runs its head in float32 under autocast. If X and W are x and w in bf16, then xw is the sum of XW,
// (x - X)W and x(w - W), which loses almost nothing in bf16. These give the two sides of that, as three times the
// channels. It is used where a filter has one tap: those do a twentieth of the head's work, and make a third of its
// squared error.
Value in_three_terms(Value x) {
  const auto by_term = [&](const std::vector<float>& factors) {
    return repeat(nn::constant(x.graph(), factors), x.dim(-1), 3 * x.dim(-1));
  };
  const Value thrice = tile(x, 3 * x.dim(-1));
  return rounded(thrice) * by_term({1, -1, 0}) + thrice * by_term({0, 1, 1});
}

Value in_three_terms(Value w, int64_t axis) { return concat({rounded(w), rounded(w), w - rounded(w)}, axis); }

Value conv1x1(Value x, const nn::Weights& w, int64_t outputs) {
  const Value matrix = reshape(w.weight({outputs, x.dim(-1), 1, 1}), {outputs, x.dim(-1)});
  return convolve(in_three_terms(x), in_three_terms(matrix, 1), {0}) + w.bias(outputs);
}

Value enlarged(Value x, int64_t height, int64_t width) {
  return nn::interpolate_in_place(x, height, width, kMargin, kMargin);
}

// A layer's tokens as a map of 4, 2, 1 or 1/2 pixels along each patch.
Value reassemble(Value tokens, const nn::Weights& w, const Config& c, int64_t level) {
  const int64_t channels = c.channels.at(level);
  const nn::Weights resize = w / "resize_layers" / level;
  Value x = conv1x1(tokens, w / "projects" / level, channels);
  x = reshape(x, {1, x.dim(0), x.dim(1), channels});
  if (level < 2) {
    const int64_t factor = 4 >> level;
    const Value weight = in_three_terms(resize.weight({channels, channels, factor, factor}), 0);
    x = nn::transposed_convolution(in_three_terms(x), weight, {factor}, {0}, {0}) + resize.bias(channels);
  } else if (level == 3) {
    x = nn::convolution(x, resize, channels, {3, 3}, {.stride = {2}, .padding = {1}});
  }
  x = nn::add_margin(x, kMargin);
  const nn::Weights adapter = w / fmt::format("scratch.layer{}_rn", level + 1);
  return filter(reshape(x, {x.dim(1), x.dim(2), channels}), adapter.weight({c.features, channels, 3, 3}));
}

Value residual_unit(Value x, const nn::Weights& w) {
  return conv3x3(relu(conv3x3(relu(x), w / "conv1", x.dim(-1))), w / "conv2", x.dim(-1)) + x;
}

// From the coarsest level to the finest, and then to twice its size.
Value fuse(const Features& features, const nn::Weights& w, const Config& c) {
  Value x;
  for (int64_t level = kLevels - 1; level >= 0; --level) {
    const nn::Weights block = w / fmt::format("scratch.refinenet{}", level + 1);
    Value y = reassemble(features.at(level), w, c, level);
    if (level < int64_t{kLevels} - 1) {
      y = residual_unit(y, block / "resConfUnit1");
      y = enlarged(x, y.dim(0), y.dim(1) - 1) + y;
    }
    // The reference enlarges first, which gives the same for four times the work.
    x = conv1x1(residual_unit(y, block / "resConfUnit2"), block / "out_conv", c.features);
  }
  return enlarged(x, 2 * x.dim(0), 2 * (x.dim(1) - 1));
}

// The two outputs' layers side by side, so that the largest map is read once. Gives [2, height, width].
Value depth_and_sky(Value x, const nn::Weights& w) {
  const auto both = [&](const std::string& name, const Shape& shape) {
    const auto of = [&](const char* output) { return cast((w / output).parameter(name, shape), DType::f32); };
    return concat({of("output_conv2"), of("sky_output_conv2")}, 0);
  };
  const Value hidden = relu(filter(x, both("0.weight", {kHidden, x.dim(-1), 3, 3})) + both("0.bias", {kHidden}));
  const Value terms = hidden * reshape(both("2.weight", {1, kHidden, 1, 1}), {2 * kHidden});
  return permute(nn::drop_margin(reduce(Reduction::sum, terms, kHidden) + both("2.bias", {1}), kMargin), {2, 0, 1});
}

}  // namespace

depth::Network::Maps decode(const Features& features, const nn::Weights& w, const Config& c) {
  const Graph::Scope scope(features[0].graph(), "head");
  const int64_t height = features[0].dim(0) * kPatch;
  const int64_t width = features[0].dim(1) * kPatch;
  const Value x = conv3x3(fuse(features, w, c), w / "scratch.output_conv1", c.features / 2);
  const Value logits = depth_and_sky(enlarged(x, height, width), w / "scratch");
  return {reshape(exp(slice(logits, 0, 0, 1)), {height, width}),
          reshape(slice(logits, 0, 1, 2) - kSkyScore, {height, width})};
}

}  // namespace tachy::da3
