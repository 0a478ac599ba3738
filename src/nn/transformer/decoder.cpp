#include "nn/transformer/decoder.h"

#include "nn/layers.h"

namespace tachy::nn {
namespace {

// x + branch(norm(x))
Value residual(Value x, const Weights& norm, const DecoderLayer& layer, const std::function<Value(Value)>& branch) {
  const Normed in = layer.norm ? layer.norm(x, norm) : Normed{rms_norm(x, norm, layer.epsilon)};
  return x + (in.gate ? branch(in.h) * *in.gate : branch(in.h));
}

}  // namespace

Value add_attention(Value x, const Weights& w, const DecoderLayer& layer, const Rotary& rotary, const Attend& attend) {
  const Graph::Scope scope(x.graph(), "attention");
  const DecoderLayer::Names& names = layer.names;
  return residual(x, w / names.norm, layer, [&](Value h) {
    const auto rotated = [&](const std::string& name, int64_t heads, const std::optional<std::string>& norm) {
      return norm ? rotary.project_and_norm(h, w / name, heads, w / *norm, layer.epsilon)
                  : rotary.project(h, w / name, heads);
    };
    const Value queries = rotated(names.queries, layer.heads, names.query_norm);
    std::optional<KeyValues> own;
    if (layer.kv_heads > 0) {
      const Value keys = rotated(names.keys, layer.kv_heads, names.key_norm);
      own = {keys, project(h, w / names.values, keys.dim(-1))};
    }
    const Value out = project(attend(queries, own, h), w / names.out, x.dim(-1));
    return names.out_norm ? rms_norm(out, w / *names.out_norm, layer.epsilon) : out;
  });
}

Value decoder_layer(Value x, const Weights& w, const DecoderLayer& layer, const Rotary& rotary, const Attend& attend) {
  x = add_attention(x, w, layer, rotary, attend);
  const Graph::Scope scope(x.graph(), "mlp");
  return residual(x, w / "post_attention_layernorm", layer,
                  [&](Value h) { return gated_mlp(h, w / "mlp", layer.hidden, layer.activation); });
}

}  // namespace tachy::nn
