#include "models/cosmos3/cosmos3.h"

#include "nn/layers.h"
#include "nn/spatial/convolution.h"

namespace tachy::cosmos3 {
namespace {

using nn::Margin;
using nn::Weights;

// The reference divides by a length of at least 1e-12.
constexpr float kEpsilon = 1e-24F;

// The margin is halved with the frames, and ends as one latent.
Margin margin_before(int64_t stage) { return {kLatentPixels >> (stage + 1), kLatentPixels >> (stage + 1)}; }

Value norm(Value x, const Weights& w, Shape size) {
  const int64_t width = x.dim(-1);
  size.insert(size.begin(), width);
  return nn::rms(x, kEpsilon / static_cast<float>(width)) * reshape(w.parameter("gamma", size), {width});
}

// Every other frame, `count` of them from `first` on: [count, 1, height, width, channels].
Value alternate(Value x, int64_t first, int64_t count) {
  const int64_t second = first > 0 ? 1 : 0;  // So that the pairs do not reach past the last frame.
  const Value pairs = slice(x, 0, first - second, first - second + 2 * count);
  return slice(reshape(pairs, {count, 2, x.dim(1), x.dim(2), x.dim(3)}), 1, second, second + 1);
}

Value as_frames(Value x) { return reshape(x, {x.dim(0), x.dim(2), x.dim(3), x.dim(4)}); }

// The first frame stays, and each two after it become one, which also sees the frame before them.
Value halve_time(Value x, const Weights& w) {
  const int64_t width = x.dim(-1);
  const int64_t count = x.dim(0) / 2;
  const Value threes = concat({alternate(x, 0, count), alternate(x, 1, count), alternate(x, 2, count)}, -1);
  const Value filter = reshape(permute(w.weight({width, width, 3, 1, 1}), {0, 2, 3, 4, 1}), {width, 3 * width});
  const Value product = convolve(as_frames(threes), filter, {0});
  return concat({slice(x, 0, 0, 1), product + w.bias(width)}, 0);
}

Value average_pixels(Value x) {
  const int64_t width = x.dim(3);
  const Value squares = reshape(x, {x.dim(0), x.dim(1) / 2, 2, x.dim(2) / 2, 2 * width});
  const auto corner = [&](int64_t row, int64_t column) {
    return slice(slice(squares, 2, row, row + 1), 4, column * width, (column + 1) * width);
  };
  const Value mean = (corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1)) * 0.25F;
  return reshape(mean, {x.dim(0), x.dim(1) / 2, x.dim(2) / 2, width});
}

// After a frame of zeros, each two become one, whose channels are theirs in turn.
Value interleave_frames(Value x) {
  const Value even = pad(x, 0, 1, 0);
  const auto spread = [&](int64_t first, const std::vector<float>& places) {
    const int64_t width = 2 * x.dim(3);
    return repeat(alternate(even, first, even.dim(0) / 2), 2, width) * tile(nn::constant(x.graph(), places), width);
  };
  return as_frames(spread(0, {1, 0}) + spread(1, {0, 1}));
}

// A 3×3×3 filter sees a frame and the two before it.
nn::Sliding causal(Margin margin) { return {.padding = {2, 1, 1}, .margin = margin}; }

Value embed(Value pixels, const Weights& w, int64_t width, Margin margin) {
  const Shape size{pixels.dim(0), pixels.dim(1) + 2 * margin.rows, pixels.dim(2) + 2 * margin.columns, 3};
  const Value lines = reshape(pixels, {size[0], pixels.dim(1), 3 * pixels.dim(2)});
  const Value x = nn::space_to_depth(reshape(pad(pad(lines, 2, 0, 6 * margin.columns), 1, 0, 2 * margin.rows), size));
  // The weight's inputs are stored by colour, column and row, and x's channels by row, column and colour.
  const Value stored = reshape(w.weight({width, 12, 3, 3, 3}), {width, 3, 2, 2, 27});
  const Value by_tap = reshape(permute(stored, {0, 4, 3, 2, 1}), {width, 3, 3, 3, 12});
  const Value product = nn::convolution(x, permute(by_tap, {0, 4, 1, 2, 3}), causal(margin));
  return product + w.bias(width);
}

Value activate_and_convolve(Value x, const Weights& scale, const Weights& w, int64_t width, Margin margin) {
  return nn::convolution(silu(norm(x, scale, {1, 1, 1})), w, width, {3, 3, 3}, causal(margin));
}

Value residual(Value x, const Weights& w, int64_t width, Margin margin) {
  const Value shortcut = width == x.dim(-1) ? x : nn::convolution(x, w / "conv_shortcut", width, {1, 1, 1});
  x = activate_and_convolve(x, w / "norm1", w / "conv1", width, margin);
  return activate_and_convolve(x, w / "norm2", w / "conv2", width, margin) + shortcut;
}

// The first three halve the height and width, and the middle two also halve time and double the channels.
Value stage(Value x, const Weights& w, int64_t index, int64_t blocks) {
  const Margin margin = margin_before(index);
  const bool halves_space = index < 3;
  const bool halves_time = index == 1 || index == 2;
  const int64_t width = halves_time ? 2 * x.dim(-1) : x.dim(-1);
  Value shortcut = halves_space ? average_pixels(x) : x;
  if (halves_time) shortcut = interleave_frames(shortcut);
  for (int64_t block = 0; block < blocks; ++block) x = residual(x, w / "resnets" / block, width, margin);
  if (halves_space)
    x = nn::convolution(x, w / "downsampler.resample.1", width, {3, 3}, {.stride = {2}, .margin = margin});
  return (halves_time ? halve_time(x, w / "downsampler.time_conv") : x) + shortcut;
}

// One head, within each frame.
Value add_attention(Value x, const Weights& w, Margin margin) {
  const int64_t width = x.dim(-1);
  const Value frames = norm(nn::drop_margin(x, margin), w / "norm", {1, 1});
  const Value tokens = reshape(frames, {x.dim(0), frames.dim(1) * frames.dim(2), width});
  const Value all = nn::convolution(tokens, w / "to_qkv", 3 * width, {1, 1});
  const auto third = [&](int64_t i) { return slice(all, -1, i * width, (i + 1) * width); };
  const Value branch = nn::convolution(attention(third(0), {{third(1), third(2)}}, width), w / "proj", width, {1, 1});
  return x + nn::add_margin(reshape(branch, frames.shape()), margin);
}

}  // namespace

Value encode(Value pixels, const Weights& vae, const EncoderConfig& c) {
  const Weights w = vae / "encoder";
  Value x = embed(pixels, w / "conv_in", c.width, margin_before(0));
  for (int64_t index = 0; index < 4; ++index) x = stage(x, w / "down_blocks" / index, index, c.blocks);
  const Margin margin = margin_before(3);
  x = residual(x, w / "mid_block.resnets.0", x.dim(-1), margin);
  x = add_attention(x, w / "mid_block.attentions.0", margin);
  x = residual(x, w / "mid_block.resnets.1", x.dim(-1), margin);

  // The means, then the variances.
  const int64_t channels = std::ssize(c.means);
  x = activate_and_convolve(x, w / "norm_out", w / "conv_out", 2 * channels, margin);
  x = nn::convolution(x, vae / "quant_conv", 2 * channels, {1, 1, 1});
  const Value centred = nn::drop_margin(slice(x, -1, 0, channels), margin) - nn::constant(x.graph(), c.means);
  return centred / nn::constant(x.graph(), c.deviations);
}

}  // namespace tachy::cosmos3
