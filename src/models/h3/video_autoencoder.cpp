// A causal convolutional encoder, and a vision transformer as the decoder.
#include <fmt/core.h>

#include <numbers>

#include "models/h3/autoencoders.h"
#include "models/h3/layers.h"
#include "nn/axes.h"
#include "nn/layers.h"

namespace tachy::h3 {
namespace {

using nn::Weights;

// Pixels are normalised as ImageNet's are.
Value pixel_mean(Graph& graph) { return nn::constant(graph, {0.485F, 0.456F, 0.406F}); }
Value pixel_deviation(Graph& graph) { return nn::constant(graph, {0.229F, 0.224F, 0.225F}); }

// Of x [height, width, channels]. Zeros come before a first frame, so only the last of a filter's frames meets it.
Value frame_convolution(Value x, const Weights& w, int64_t outputs, int64_t size, int64_t stride = 1) {
  const int64_t channels = x.dim(2);
  const Value last = slice(w.weight({outputs, channels, size, size, size}), 2, size - 1, size);
  const Value filter = split_weights(reshape(last, {outputs, channels, size, size}), 1);
  for (const int64_t axis : {0, 1}) x = nn::extend(x, axis, stride == 1 ? size / 2 : 0, size / 2, nn::Edge::reflect);
  const Value image = reshape(split_channels(x), {1, x.dim(0), x.dim(1), 3 * channels});
  const Value y = nn::convolution(image, filter, {.stride = {stride}}) + w.bias(outputs);
  return reshape(y, {y.dim(1), y.dim(2), outputs});
}

Value activated(Value x, const Weights& norm, const EncoderConfig& c) {
  return silu(nn::group_norm(x, norm, c.groups, c.epsilon, {}));
}

Value encoder_block(Value x, const Weights& w, int64_t width, const EncoderConfig& c) {
  const Value h = frame_convolution(activated(x, w / "norm1", c), w / "conv1", width, 3);
  if (x.dim(2) != width) x = frame_convolution(x, w / "conv_shortcut", width, 1);
  return x + frame_convolution(activated(h, w / "norm2", c), w / "conv2", width, 3);
}

// Each axis spans two turns, with a latent at the middle of its share. The rows that follow the latents stand at 0.
Value latent_positions(Graph& graph, const Shape& grid, int64_t rows) {
  const Shape strides = dense_strides(grid);
  std::vector<float> positions(rows * 3);
  for (int64_t row = 0; row < element_count(grid); ++row) {
    for (size_t axis = 0; axis < 3; ++axis) {
      const float middle = static_cast<float>(row / strides[axis] % grid[axis]) + 0.5F;
      positions[row * 3 + axis] = 2 * std::numbers::pi_v<float> * (2 * middle / static_cast<float>(grid[axis]) - 1);
    }
  }
  return graph.tensor(fmt::format("latent positions {}", to_string(grid)),
                      HostTensor::from(DType::f32, {1, rows, 3}, std::move(positions)));
}

Value decoder_block(Value x, const Weights& w, const Rotary3d& rotary, const DecoderConfig& c) {
  const int64_t width = c.width();
  const Value h = nn::rms_norm(x, w / "norm1", c.epsilon);
  const auto rotated = [&](const Weights& own) {
    const Value heads = matmul(h, rotary.paired(own.weight({width, width}))) + rotary.paired(own.bias(width));
    return rotary.rotate(nn::rms(heads, c.epsilon, c.head_dim));
  };
  const Value queries = rotated(w / "attn.to_q");
  const Value keys = rotated(w / "attn.to_k");
  const Value attended = attention(queries, {{keys, nn::linear(h, w / "attn.to_v", width)}}, c.head_dim);
  x = x + nn::linear(attended, w / "attn.to_out.0", width) * w.parameter("scale1", {width});
  const Value fed = swiglu(nn::rms_norm(x, w / "norm2", c.epsilon), w / "ff", c.widening * width, Biases::with);
  return x + fed * w.parameter("scale2", {width});
}

// Each latent's block of pixels, with its colours last.
Value project_pixels(Value x, const Weights& w) {
  constexpr int64_t kPixels = kLatentFrames * kLatentPixels * kLatentPixels;
  const auto colours_last = [](Value stored, int64_t columns) {
    return reshape(permute(reshape(stored, {3, kPixels, columns}), {1, 0, 2}), stored.shape());
  };
  return matmul(x, colours_last(w.weight({3 * kPixels, x.dim(-1)}), x.dim(-1))) + colours_last(w.bias(3 * kPixels), 1);
}

}  // namespace

Value encode_frame(Value pixels, const Weights& model, const Config& config) {
  Graph& graph = pixels.graph();
  const EncoderConfig& c = config.encoder;
  const Weights w = model / "vae.encoder";
  Value x = frame_convolution((pixels - pixel_mean(graph)) / pixel_deviation(graph), w / "conv_in", c.widths[0], 3);
  for (int64_t level = 0; level < std::ssize(c.widths); ++level) {
    const Weights block = w / "down_blocks" / level;
    for (int64_t i = 0; i < c.layers; ++i) x = encoder_block(x, block / "resnets" / i, c.widths[level], c);
    if (c.strides[level] == 2) x = frame_convolution(x, block / "downsamplers.0.conv", c.widths[level], 3, 2);
  }
  const int64_t moments = 2 * config.video.channels();
  x = frame_convolution(activated(x, w / "norm_out", c), w / "conv_out", moments, 3);
  return frame_convolution(x, model / "vae.quant_conv", moments, 1);
}

Value decode_clip(Value latents, const Weights& model, const Config& config) {
  Graph& graph = latents.graph();
  const DecoderConfig& c = config.decoder;
  const Weights w = model / "vae.decoder";
  const Shape grid(latents.shape().begin(), latents.shape().end() - 1);
  const int64_t count = element_count(grid);
  const int64_t channels = latents.dim(-1);

  Value x = reshape(latents, {1, count, channels}) * nn::constant(graph, config.video.deviation) +
            nn::constant(graph, config.video.mean);
  const Weights mixer = model / "vae.post_quant_conv";
  x = matmul(x, reshape(mixer.weight({channels, channels, 1, 1, 1}), {channels, channels})) + mixer.bias(channels);
  const Value registers = cast(w.parameter("register_tokens", {1, c.registers, c.width()}), DType::f32);
  x = concat({nn::linear(x, w / "proj_in", c.width()), pad(registers, 1, 0, 1)}, 1);
  const Rotary3d rotary(latent_positions(graph, grid, x.dim(1)), c.head_dim, c.axis_pairs, c.theta, "vae");
  for (int64_t i = 0; i < c.layers; ++i) x = decoder_block(x, w / "transformer_blocks" / i, rotary, c);
  x = project_pixels(nn::layer_norm(slice(x, 1, 0, count), w / "norm_out", c.epsilon), w / "proj_out");
  const auto by_colour = [&](Value colour) { return tile(colour, x.dim(-1)) * 1; };  // A whole row, made at load.
  x = x * by_colour(pixel_deviation(graph)) + by_colour(pixel_mean(graph));

  const Value blocks = reshape(x, {grid[0], grid[1], grid[2], kLatentFrames, kLatentPixels, kLatentPixels * 3});
  return reshape(permute(blocks, {0, 3, 1, 4, 2, 5}),
                 {grid[0] * kLatentFrames, grid[1] * kLatentPixels, grid[2] * kLatentPixels * 3});
}

}  // namespace tachy::h3
