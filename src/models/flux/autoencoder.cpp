// The decoder of FLUX's autoencoder. Its weights are named "vae.NAME".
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

// One head. Its projections are convolutions of one tap, so that they are rounded like the rest of the decoder.
Value add_attention(Value x, const Weights& w, const DecoderConfig& c) {
  const int64_t width = x.dim(-1);
  const auto project = [&](Value rows, const char* name) { return nn::convolution(rows, w / name, width, {}); };
  const Value image = nn::drop_margin(nn::group_norm(x, w / "group_norm", c.groups, kEpsilon, kMargin), kMargin);
  const Value rows = reshape(image, {1, image.dim(0) * image.dim(1), width});
  const Value queries = project(rows, "to_q");
  const Value attended = attention(queries, {{project(rows, "to_k"), project(rows, "to_v")}}, width);
  return x + nn::add_margin(reshape(project(attended, "to_out.0"), image.shape()), kMargin);
}

}  // namespace

Value unpack(Value tokens, nn::WeightSource& source, const Config& config) {
  const Shape& size = tokens.shape();
  Value x = tokens / config.decoder.scale + config.decoder.shift;
  if (config.transformer.family == Family::klein) {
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
  x = conv3x3(x, w / "conv_in", config.widths[0]);
  x = residual(x, w / "mid_block.resnets.0", x.dim(-1), config);
  if (config.attends) x = add_attention(x, w / "mid_block.attentions.0", config);
  x = residual(x, w / "mid_block.resnets.1", x.dim(-1), config);
  for (int64_t stage = 0; stage < std::ssize(config.widths); ++stage) {
    const Weights own = w / "up_blocks" / stage;
    const int64_t width = config.widths[stage];
    for (int64_t block = 0; block < config.blocks; ++block) x = residual(x, own / "resnets" / block, width, config);
    if (stage + 1 < std::ssize(config.widths)) x = nn::upsampled_convolution(x, own / "upsamplers.0.conv", width);
  }
  return nn::drop_margin(activate_and_convolve(x, w / "conv_norm_out", w / "conv_out", 3, config), kMargin);
}

}  // namespace tachy::flux
