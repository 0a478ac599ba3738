#include "models/cosmos3/encoder.h"

#include "nn/layers.h"
#include "nn/volume.h"

namespace tachy::cosmos3 {
namespace {

using nn::Weights;

// The reference divides by a length of at least 1e-12.
constexpr float kEpsilon = 1e-24F;

Value channels_last(const Weights& w, const Shape& shape) {
  return permute(w.weight(shape), shape.size() == 5 ? Shape{0, 2, 3, 4, 1} : Shape{0, 2, 3, 1});
}

// Of each pixel by itself. `size` is how its filter is stored.
Value mix(Value x, const Weights& w, int64_t width, Shape size) {
  size.insert(size.begin(), {width, x.dim(-1)});
  const Value product = convolve(x, reshape(w.weight(size), {width, x.dim(-1)}), {0});
  return product + w.bias(width);
}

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
  const Value filter = reshape(channels_last(w, {width, width, 3, 1, 1}), {width, 3 * width});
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

class Encoder {
 public:
  explicit Encoder(const EncoderConfig& config) : c_(config) {}

  Value encode(Value pixels, const Weights& vae) {
    const Weights w = vae / "encoder";
    Value x = embed(pixels, w / "conv_in");
    for (int64_t index = 0; index < 4; ++index) x = stage(x, w / "down_blocks" / index, index);
    const Weights middle = w / "mid_block";
    x = residual(x, middle / "resnets" / 0, x.dim(-1));
    x = add_attention(x, middle / "attentions" / 0);
    x = residual(x, middle / "resnets" / 1, x.dim(-1));

    // The means, then the variances.
    const int64_t channels = std::ssize(c_.means);
    x = mix(activate_and_convolve(x, w / "norm_out", w / "conv_out", 2 * channels), vae / "quant_conv", 2 * channels,
            {1, 1, 1});
    const Value centred = without_margin(slice(x, -1, 0, channels)) - nn::constant(x.graph(), c_.means);
    return centred / nn::constant(x.graph(), c_.deviations);
  }

 private:
  [[nodiscard]] Value without_margin(Value x) const {
    return slice(slice(x, 1, 0, x.dim(1) - margin_), 2, 0, x.dim(2) - margin_);
  }

  [[nodiscard]] Value embed(Value pixels, const Weights& w) const {
    const Shape size{pixels.dim(0), pixels.dim(1) + kLatentPixels, pixels.dim(2) + kLatentPixels, 3};
    const Value lines = reshape(pixels, {size[0], pixels.dim(1), 3 * pixels.dim(2)});
    const Value x = nn::join_pixels(reshape(pad(pad(lines, 2, 0, 3 * kLatentPixels), 1, 0, kLatentPixels), size));
    // Its inputs are stored by colour, column and row.
    const Value stored = reshape(w.weight({c_.width, 12, 3, 3, 3}), {c_.width, 3, 2, 2, 27});
    const Value product = nn::causal_convolution(x, margin_, permute(stored, {0, 4, 3, 2, 1}));
    return product + w.bias(c_.width);
  }

  [[nodiscard]] Value activate_and_convolve(Value x, const Weights& scale, const Weights& w, int64_t width) const {
    const Value active = silu(norm(x, scale, {1, 1, 1}));
    const Value product = nn::causal_convolution(active, margin_, channels_last(w, {width, x.dim(-1), 3, 3, 3}));
    return product + w.bias(width);
  }

  [[nodiscard]] Value residual(Value x, const Weights& w, int64_t width) const {
    const Value shortcut = width == x.dim(-1) ? x : mix(x, w / "conv_shortcut", width, {1, 1, 1});
    x = activate_and_convolve(x, w / "norm1", w / "conv1", width);
    return activate_and_convolve(x, w / "norm2", w / "conv2", width) + shortcut;
  }

  // The first three halve the picture, and the middle two also halve time and double the channels.
  Value stage(Value x, const Weights& w, int64_t index) {
    const bool halves_picture = index < 3;
    const bool halves_time = index == 1 || index == 2;
    const int64_t width = halves_time ? 2 * x.dim(-1) : x.dim(-1);
    Value shortcut = halves_picture ? average_pixels(x) : x;
    if (halves_time) shortcut = interleave_frames(shortcut);
    for (int64_t block = 0; block < c_.blocks; ++block) x = residual(x, w / "resnets" / block, width);
    if (halves_picture) {
      const Weights own = w / "downsampler" / "resample" / 1;
      x = nn::halving_convolution(x, margin_, channels_last(own, {width, width, 3, 3}));
      x = x + own.bias(width);
      margin_ /= 2;
    }
    return (halves_time ? halve_time(x, w / "downsampler" / "time_conv") : x) + shortcut;
  }

  // One head, within each frame.
  [[nodiscard]] Value add_attention(Value x, const Weights& w) const {
    const int64_t width = x.dim(-1);
    const Value picture = norm(without_margin(x), w / "norm", {1, 1});
    const Value tokens = reshape(picture, {x.dim(0), picture.dim(1) * picture.dim(2), width});
    const Value all = mix(tokens, w / "to_qkv", 3 * width, {1, 1});
    const auto third = [&](int64_t i) { return slice(all, -1, i * width, (i + 1) * width); };
    const Value branch = mix(attention(third(0), {{third(1), third(2)}}, width), w / "proj", width, {1, 1});
    return x + pad(pad(reshape(branch, picture.shape()), 2, 0, margin_), 1, 0, margin_);
  }

  const EncoderConfig& c_;
  int64_t margin_ = kLatentPixels / 2;  // See nn/volume.h. It ends as one latent.
};

}  // namespace

Value encode(Value pixels, const nn::Weights& w, const EncoderConfig& config) {
  return Encoder(config).encode(pixels, w);
}

}  // namespace tachy::cosmos3
