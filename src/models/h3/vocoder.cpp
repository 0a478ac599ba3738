// BigVGAN, over [batch, time, channels].
#include "models/h3/autoencoders.h"
#include "models/h3/layers.h"
#include "nn/activations.h"
#include "nn/audio/weight_norm.h"
#include "nn/layers.h"

namespace tachy::h3 {
namespace {

using nn::Weights;

Value sound_product(Value x, Value filter, int64_t dilation = 1) {
  const nn::Sliding same{.padding = {filter.dim(2) / 2 * dilation}, .dilation = {dilation}};
  return nn::convolution(split_channels(x), split_weights(filter, 1), same);
}

Value sound_convolution(Value x, const Weights& w, int64_t outputs, int64_t taps, int64_t dilation = 1) {
  return sound_product(x, nn::normed_weight(w, {outputs, x.dim(2), taps}), dilation) + w.bias(outputs);
}

Value upsample(Value x, const Weights& w, int64_t taps, int64_t rate) {
  const int64_t outputs = x.dim(2) / 2;
  const Value filter = split_weights(nn::normed_weight(w, {x.dim(2), outputs, taps}), 0);
  return nn::transposed_convolution(split_channels(x), filter, {rate}, {(taps - rate) / 2}, {0}) + w.bias(outputs);
}

Value alias_free_snake(Value x, const Weights& w) {
  const Shape filter{1, 1, 12};
  const Value alpha = exp(w.parameter("act.alpha", {x.dim(2)}));
  const Value beta = exp(w.parameter("act.beta", {x.dim(2)})) + 1e-9F;
  return nn::filtered_snake(x, alpha, beta, w.parameter("upsample.filter", filter),
                            w.parameter("downsample.lowpass.filter", filter));
}

Value periodic_block(Value x, const Weights& w, int64_t taps, const Shape& dilations) {
  const int64_t width = x.dim(2);
  for (int64_t i = 0; i < std::ssize(dilations); ++i) {
    Value h = alias_free_snake(x, w / "activations" / (2 * i));
    h = alias_free_snake(sound_convolution(h, w / "convs1" / i, width, taps, dilations[i]),
                         w / "activations" / (2 * i + 1));
    x = x + sound_convolution(h, w / "convs2" / i, width, taps);
  }
  return x;
}

}  // namespace

Value decode_sound(Value latents, const Weights& model, const Config& config) {
  Graph& graph = latents.graph();
  const VocoderConfig& c = config.vocoder;
  const Weights first = model / "audio_vae.dec_in_proj";
  const Weights w = model / "audio_vae.decoder";
  Value x = latents * nn::constant(graph, config.audio.deviation) + nn::constant(graph, config.audio.mean);
  x = sound_product(x, first.weight({c.input_width, x.dim(2), 1})) + first.bias(c.input_width);
  x = sound_convolution(x, w / "conv_pre", c.width, 7);
  const int64_t blocks = std::ssize(c.block_taps);
  for (int64_t level = 0; level < std::ssize(c.rates); ++level) {
    x = upsample(x, w / "ups" / level / "0", c.upsampling_taps[level], c.rates[level]);
    const auto block = [&](int64_t i) {
      return periodic_block(x, w / "resblocks" / (level * blocks + i), c.block_taps[i], c.dilations[i]);
    };
    Value sum = block(0);
    for (int64_t i = 1; i < blocks; ++i) sum = sum + block(i);
    x = sum / static_cast<float>(blocks);
  }
  x = alias_free_snake(x, w / "activation_post");
  x = sound_product(x, nn::normed_weight(w / "conv_post", {1, x.dim(2), 7}));
  return nn::clamp(reshape(x, {x.dim(0), x.dim(1)}), -1, 1);
}

}  // namespace tachy::h3
