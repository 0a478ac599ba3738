#include "models/cosmos3/cosmos3.h"

#include <fmt/core.h>

#include <cmath>

#include "nn/flow.h"
#include "nn/layers.h"
#include "nn/spatial/convolution.h"
#include "nn/transformer/cache.h"
#include "nn/transformer/decoder.h"

namespace tachy::cosmos3 {
namespace {

using nn::Weights;

const nn::DecoderLayer::Names kTextNames{
    .queries = "self_attn.to_q", .keys = "self_attn.to_k", .values = "self_attn.to_v", .out = "self_attn.to_out"};
const nn::DecoderLayer::Names kVideoNames{.norm = "input_layernorm_moe_gen",
                                          .queries = "self_attn.add_q_proj",
                                          .keys = "self_attn.add_k_proj",
                                          .values = "self_attn.add_v_proj",
                                          .out = "self_attn.to_add_out",
                                          .query_norm = "self_attn.norm_added_q",
                                          .key_norm = "self_attn.norm_added_k"};

Weights transformer(Graph& graph, nn::WeightSource& source) { return Weights(graph, source) / "transformer"; }

// It has no gate, and squares a ReLU. The towers' names differ by a suffix.
Value add_mlp(Value x, const Weights& w, const std::string& tower, const Config& c) {
  const Graph::Scope scope(x.graph(), "mlp");
  const Value h = nn::rms_norm(x, w / ("post_attention_layernorm" + tower), c.epsilon);
  const Value up = maximum(nn::project(h, w / ("mlp" + tower) / "up_proj", c.hidden), 0);
  return x + nn::project(up * up, w / ("mlp" + tower) / "down_proj", c.width);
}

// Pairs take time, row and column in turn, while the last two have any left.
nn::Rotary three_axis_rotary(Value positions, const Config& c) {
  std::vector<int64_t> axes(c.head_dim / 2);
  for (int64_t pair = 0; pair < std::ssize(axes); ++pair)
    axes[pair] = pair / 3 < c.rotary_pairs[pair % 3] ? pair % 3 : 0;
  return {positions, nn::rotary_frequencies(c.head_dim, c.theta), axes};
}

Value embed_time(Graph& graph, float time, const Weights& w, const Config& c) {
  // The model knows whole thousandths.
  const std::vector<float> sinusoids = nn::timestep_embedding(std::floor(time * 1000) * c.timestep_scale);
  const Value hidden =
      nn::linear(reshape(nn::constant(graph, sinusoids), {1, nn::kTimestepWidth}), w / "linear_1", c.width);
  return nn::linear(silu(hidden), w / "linear_2", c.width);
}

// Each domain has a row, which is a matrix [inputs, outputs]. Padding is zero on the way in, and dropped on the way
// out.
Value domain_linear(Value x, const Weights& w, int64_t inputs, int64_t outputs, int64_t kept, int64_t id,
                    const Config& c) {
  const Value matrix =
      reshape(slice((w / "fc").weight({c.domains, inputs * outputs}), 0, id, id + 1), {inputs, outputs});
  const Value product = matmul(x, permute(slice(slice(matrix, 0, 0, x.dim(-1)), 1, 0, kept), {1, 0}));
  return product + slice(slice((w / "bias").weight({c.domains, outputs}), 0, id, id + 1), 1, 0, kept);
}

}  // namespace

std::vector<KeyValues> read_caption(const Caption& caption, nn::WeightSource& source, const Config& c) {
  Graph& graph = caption.tokens.graph();
  const Weights tower = transformer(graph, source);
  const nn::Rotary rotary(caption.positions, nn::rotary_frequencies(c.head_dim, c.theta));
  const int64_t rows = caption.tokens.dim(1);
  const nn::DecoderLayer layer{.heads = c.heads, .kv_heads = c.kv_heads, .epsilon = c.epsilon, .names = kTextNames};
  std::vector<KeyValues> context;
  Value x = gather((tower / "embed_tokens").weight({c.vocabulary, c.width}), caption.tokens);
  for (int64_t i = 0; i < c.depth; ++i) {
    const Weights w = tower / "layers" / i;
    const auto attend = [&](Value queries, const std::optional<KeyValues>& own, Value h) {
      // Only the other tower sees these keys through a norm.
      const Weights norm = w / "self_attn.k_norm_und_for_gen";
      context.push_back({rotary.project_and_norm(h, w / layer.names.keys, c.kv_heads, norm, c.epsilon), own->values});
      const nn::KeyValueCache cache(fmt::format("text {}", i), {rows, rows, c.head_dim}, *own, caption.first);
      return cache.attend(queries, 1 / std::sqrt(static_cast<float>(c.head_dim)));
    };
    x = add_mlp(nn::add_attention(x, w, layer, rotary, attend), w, "", c);
  }
  return context;
}

Value embed_video(Value pixels, int64_t down, int64_t across, nn::WeightSource& source, const Config& c) {
  Graph& graph = pixels.graph();
  Value x = slice(slice(encode(pixels, Weights(graph, source) / "vae", c.encoder), 1, 0, down), 2, 0, across);
  x = nn::space_to_depth(pad(pad(x, 1, 0, down % kPatch), 2, 0, across % kPatch));
  return nn::linear(reshape(x, {1, row_count(x.shape()), x.dim(-1)}), transformer(graph, source) / "proj_in", c.width);
}

std::vector<float> positions(int64_t frames, int64_t down, int64_t across, double fps, int64_t tokens,
                             const Config& c) {
  // In the reference's float32 and order of operations: near 15,000 one ulp is a thousandth of a radian.
  const auto time = [&](int64_t index, int64_t frames_each) {
    const auto rate = static_cast<float>(fps / static_cast<double>(frames_each));
    return static_cast<float>(index) / rate * (c.base_fps / kLatentFrames) + static_cast<float>(tokens + c.time_margin);
  };
  std::vector<float> all;
  for (int64_t latent = 0; latent <= frames / kLatentFrames; ++latent) {
    for (int64_t row = 0; row < ceil_div(down, kPatch); ++row) {
      for (int64_t column = 0; column < ceil_div(across, kPatch); ++column) {
        all.insert(all.end(), {time(latent, kLatentFrames), static_cast<float>(row), static_cast<float>(column)});
      }
    }
  }
  for (int64_t frame = 1; frame < frames; ++frame) all.insert(all.end(), {time(frame, 1), 0, 0});
  return all;
}

Value velocity(Value actions, float time, const Conditions& given, nn::WeightSource& source, const Config& c) {
  Graph& graph = actions.graph();
  const Weights tower = transformer(graph, source);
  const nn::Rotary rotary = three_axis_rotary(given.positions, c);
  const Value mark = tower.parameter("action_modality_embed", {c.width});
  const Value shift = mark + embed_time(graph, time, tower / "time_embedder", c);
  const int64_t id = given.domain.id;
  Value x = domain_linear(actions, tower / "action_proj_in", c.action_width, c.width, c.width, id, c) + shift;
  x = concat({given.video, x}, 1);
  const nn::DecoderLayer layer{.heads = c.heads, .kv_heads = c.kv_heads, .epsilon = c.epsilon, .names = kVideoNames};
  for (int64_t i = 0; i < c.depth; ++i) {
    const Weights w = tower / "layers" / i;
    const auto attend = [&, text = given.caption[i]](Value queries, const std::optional<KeyValues>& own, Value) {
      const KeyValues both{concat({own->keys, text.keys}, 1), concat({own->values, text.values}, 1)};
      return attention(queries, {both}, c.head_dim);
    };
    x = add_mlp(nn::add_attention(x, w, layer, rotary, attend), w, "_moe_gen", c);
  }
  x = nn::rms_norm(slice(x, 1, given.video.dim(1), x.dim(1)), tower / "norm_moe_gen", c.epsilon);
  return domain_linear(x, tower / "action_proj_out", c.width, c.action_width, given.domain.width, id, c);
}

}  // namespace tachy::cosmos3
