// FLUX's autoencoder. Its weights are named "vae.NAME".
#include "models/flux/pipeline.h"
#include "nn/layers.h"
#include "nn/spatial/convolution.h"
#include "nn/spatial/resampling.h"

namespace tachy::flux {
namespace {

using nn::Weights;

constexpr float kEpsilon = 1e-6F;
constexpr nn::Margin kMargin{.columns = 1};

Value conv3x3(Value x, const Weights& w, int64_t width) {
  return nn::convolution(x, w, width, {3, 3}, {.padding = {1}, .margin = kMargin});
}

Value activate_and_convolve(Value x, const Weights& norm, const Weights& w, int64_t width, const DecoderConfig& c) {
  return conv3x3(silu(nn::group_norm(x, norm, c.groups, kEpsilon, kMargin)), w, width);
}

Value residual(Value x, const Weights& w, int64_t width, const DecoderConfig& c) {
  const Value shortcut = width == x.dim(-1) ? x : nn::convolution(x, w / "conv_shortcut", width, {1, 1});
  x = activate_and_convolve(x, w / "norm1", w / "conv1", width, c);
  return activate_and_convolve(x, w / "norm2", w / "conv2", width, c) + shortcut;
}

// One head. Its projections are convolutions of one tap, so that they are rounded like the rest.
Value add_attention(Value x, const Weights& w, const DecoderConfig& c) {
  const int64_t width = x.dim(-1);
  const auto project = [&](Value rows, const char* name) { return nn::convolution(rows, w / name, width, {}); };
  const Value image = nn::drop_margin(nn::group_norm(x, w / "group_norm", c.groups, kEpsilon, kMargin), kMargin);
  const Value rows = reshape(image, {1, image.dim(0) * image.dim(1), width});
  const Value queries = project(rows, "to_q");
  const Value attended = attention(queries, {{project(rows, "to_k"), project(rows, "to_v")}}, width);
  return x + nn::add_margin(reshape(project(attended, "to_out.0"), image.shape()), kMargin);
}

Value middle(Value x, const Weights& w, const DecoderConfig& c) {
  x = residual(x, w / "resnets.0", x.dim(-1), c);
  if (c.attends) x = add_attention(x, w / "attentions.0", c);
  return residual(x, w / "resnets.1", x.dim(-1), c);
}

// A stride of 2, with zeros only below and to the right.
Value downsample(Value x, const Weights& w) {
  constexpr nn::Margin kSquare{2, 2};
  x = nn::add_margin(nn::drop_margin(x, kMargin), kSquare);
  x = reshape(x, {1, x.dim(0), x.dim(1), x.dim(2)});
  x = nn::convolution(x, w, x.dim(3), {3, 3}, {.stride = {2}, .margin = kSquare});
  return nn::drop_margin(reshape(x, {x.dim(1), x.dim(2), x.dim(3)}), {.rows = 1});
}

}  // namespace

Value encode(Value pixels, nn::WeightSource& source, const Config& config) {
  const Weights vae = Weights(pixels.graph(), source) / "vae";
  const Weights w = vae / "encoder";
  const DecoderConfig& c = config.decoder;
  const std::vector<int64_t>& widths = config.encoder.widths;
  Value x = conv3x3(nn::add_margin(pixels, kMargin), w / "conv_in", widths[0]);
  for (int64_t stage = 0; stage < std::ssize(widths); ++stage) {
    const Weights own = w / "down_blocks" / stage;
    for (int64_t block = 0; block < c.blocks - 1; ++block) x = residual(x, own / "resnets" / block, widths[stage], c);
    if (stage + 1 < std::ssize(widths)) x = downsample(x, own / "downsamplers.0.conv");
  }
  // The means, and then the logarithms of the variances.
  const int64_t channels = config.transformer.token_width / 4;
  x = activate_and_convolve(middle(x, w / "mid_block", c), w / "conv_norm_out", w / "conv_out", 2 * channels, c);
  if (config.encoder.mixes_latents) x = nn::convolution(x, vae / "quant_conv", 2 * channels, {1, 1});
  return slice(nn::drop_margin(x, kMargin), -1, 0, channels);
}

Value pack(Value latents, nn::WeightSource& source, const Config& config) {
  const Weights w = Weights(latents.graph(), source) / "vae.bn";
  const Value x = nn::pixel_unshuffle(latents, 2);
  const Value centred = x - w.parameter("running_mean", {x.dim(2)});
  return centred * rsqrt(w.parameter("running_var", {x.dim(2)}) + config.decoder.epsilon);
}

Value unpack(Value tokens, nn::WeightSource& source, const Config& config) {
  const Shape& size = tokens.shape();
  Value x = tokens / config.decoder.scale + config.decoder.shift;
  if (config.transformer.is_flux2()) {
    const Weights w = Weights(tokens.graph(), source) / "vae.bn";
    x = tokens / rsqrt(w.parameter("running_var", {size[2]}) + config.decoder.epsilon);
    x = x + w.parameter("running_mean", {size[2]});
  }
  return nn::pixel_shuffle(x, 2);
}

Value decode(Value latents, nn::WeightSource& source, const DecoderConfig& config) {
  const Weights vae = Weights(latents.graph(), source) / "vae";
  const Weights w = vae / "decoder";
  Value x = nn::add_margin(latents, kMargin);
  if (config.mixes_latents) x = nn::convolution(x, vae / "post_quant_conv", x.dim(-1), {1, 1});
  x = middle(conv3x3(x, w / "conv_in", config.widths[0]), w / "mid_block", config);
  for (int64_t stage = 0; stage < std::ssize(config.widths); ++stage) {
    const Weights own = w / "up_blocks" / stage;
    const int64_t width = config.widths[stage];
    for (int64_t block = 0; block < config.blocks; ++block) x = residual(x, own / "resnets" / block, width, config);
    if (stage + 1 < std::ssize(config.widths)) x = nn::upsampled_convolution(x, own / "upsamplers.0.conv", width);
  }
  return nn::drop_margin(activate_and_convolve(x, w / "conv_norm_out", w / "conv_out", 3, config), kMargin);
}

}  // namespace tachy::flux
