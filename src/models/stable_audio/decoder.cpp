#include "models/stable_audio/decoder.h"

#include <numbers>

#include "nn/activations.h"
#include "nn/audio/weight_norm.h"
#include "nn/axes.h"
#include "nn/layers.h"
#include "nn/transformer/local_attention.h"
#include "nn/transformer/rotary.h"

namespace tachy::stable_audio {
namespace {

Value dynamic_tanh(Value x, const Weights& w, int64_t width, const Spread& spread = std::identity()) {
  const Value gamma = spread(w.parameter("gamma", {width}));
  const Value beta = spread(w.parameter("beta", {width}));
  return tanh(x * w.parameter("alpha", {1})) * gamma + beta;
}

Value sine_gate(Value x) { return sin(x * std::numbers::pi_v<float>); }

// x is one sequence, or a batch of chunks.
Value decoder_block(Value x, const Weights& w, int64_t index, const DecoderConfig& c) {
  const LayerConfig& layer = c.layer;
  const Weights own = w / "transformers" / index;
  {
    const Graph::Scope scope(x.graph(), "attention");
    const Value frequencies = c.stores_frequencies
                                  ? (own / "rope").parameter("inv_freq", {layer.turned / 2})
                                  : nn::constant(x.graph(), nn::rotary_frequencies(layer.turned, 10000));
    const auto head_norm = [&](Value heads, const Weights& norm, const Spread& spread) {
      return dynamic_tanh(heads, norm, layer.head_dim, spread);
    };
    const Value h = dynamic_tanh(x, own / "norm_attn", layer.width);
    const Heads heads = own_heads(h, own / "attn", layer, head_norm, frequencies);
    x = x + attend(heads, own / "attn", [&](Value queries, const KeyValues& seen) {
          return c.chunk > 0 ? attention(queries, {seen}, layer.head_dim)
                             : nn::local_attention(queries, seen, layer.head_dim, c.reach());
        });
  }
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = dynamic_tanh(x, own / "norm_ff", layer.width);
  return x + gated_feed_forward(h, own / "ff", layer, index < c.layers - c.sine_layers ? silu : sine_gate);
}

// The layers from `first` to `end`, over x [1, rows, width].
Value decoder_blocks(Value x, const Weights& w, int64_t first, int64_t end, const DecoderConfig& c) {
  const Shape shape = x.shape();
  const int64_t rows = c.chunk > 0 ? c.chunk * (c.stride + 1) : x.dim(1);
  x = reshape(x, {x.dim(1) / rows, rows, x.dim(2)});
  for (int64_t i = first; i < end; ++i) x = decoder_block(x, w, i, c);
  return reshape(x, shape);
}

// Half way through the layers the chunks move by half their length, and the rows at each end are doubled to fill them.
Value shifted_blocks(Value x, const Weights& w, const DecoderConfig& c) {
  const int64_t rows = x.dim(1);
  const int64_t shift = c.chunk / 2 * (c.stride + 1);
  x = decoder_blocks(x, w, 0, c.layers / 2, c);
  x = concat({slice(x, 1, 0, shift), x, slice(x, 1, rows - shift, rows)}, 1);
  return slice(decoder_blocks(x, w, c.layers / 2, c.layers, c), 1, shift, rows + shift);
}

// A patch holds one channel after the other, so the filters are reordered to interleave them.
Value to_samples(Value patches, const Weights& w, const DecoderConfig& c) {
  const int64_t outputs = c.channels * c.patch;
  const auto interleaved = [&](Value all) {
    const Value by_channel = reshape(all, {c.channels, c.patch, element_count(all.shape()) / outputs});
    return reshape(permute(by_channel, {1, 0, 2}), all.shape());
  };
  const Value filters = interleaved(nn::normed_weight(w, {outputs, c.layer.width, c.taps}));
  const Value biases = interleaved(w.bias(outputs));
  return nn::clamp(nn::convolution(patches, filters, {.padding = {c.taps / 2}}) + biases, -1, 1);
}

}  // namespace

Value decode(Value latents, const std::optional<Value>& noise, const Weights& w, const DecoderConfig& c) {
  Graph& graph = latents.graph();
  const int64_t length = latents.dim(1);
  const int64_t width = c.layer.width;
  const Weights block = w / "decoder.blocks.0";
  Value x = nn::linear(latents * (w / "bottleneck").parameter("running_std", {1}), w / "decoder.proj", width);

  // Each latent's row is followed by a learned one for each of its patches.
  x = reshape(x, {length, 1, width});
  x = noise ? concat({x, *noise * c.token_noise}, 1) : pad(x, 1, 0, c.stride);
  const Value is_patch = reshape(less(graph.scalar(0), nn::range(graph, c.stride + 1)), {c.stride + 1, 1});
  x = reshape(x + block.parameter("new_tokens", {1, 1, width}) * is_patch, {1, length * (c.stride + 1), width});

  x = c.chunk > 0 ? shifted_blocks(x, block, c) : decoder_blocks(x, block, 0, c.layers, c);
  x = slice(reshape(x, {length, c.stride + 1, width}), 1, 1, c.stride + 1);
  const Value samples = to_samples(reshape(x, {1, length * c.stride, width}), block / "mapping", c);
  return reshape(samples, {length, c.latent_samples() * c.channels});
}

}  // namespace tachy::stable_audio
