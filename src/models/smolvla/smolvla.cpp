#include "models/smolvla/smolvla.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nn/axes.h"
#include "nn/flow.h"
#include "nn/layers.h"
#include "nn/transformer/attention.h"
#include "nn/transformer/decoder.h"

namespace tachy::smolvla {
namespace {

using nn::Weights;

constexpr auto kVlm = "vlm_with_expert.vlm.model";
constexpr auto kExpertStack = "vlm_with_expert.lm_expert";
constexpr float kRotaryBase = 10'000;  // LeRobot's own, whatever the backbone's configuration says.

nn::DecoderLayer llama(const Stack& stack, int64_t kv_heads, const Config& c) {
  return {.heads = c.heads, .kv_heads = kv_heads, .hidden = stack.hidden, .activation = Fn::silu, .epsilon = c.epsilon};
}

Scores biased(Value bias, const Config& c) {
  return {.scale = static_cast<float>(1 / std::sqrt(c.head_dim)), .bias = bias};
}

// Images in [0, 1] to every camera's tokens, one camera after another: [batch, tokens, language width].
Value encode_images(Value images, const Weights& w, const Config& c, int64_t batch) {
  const int64_t patches = images.dim(1) / c.vision.patch;
  const int64_t covered = patches * c.vision.patch;
  images = slice(slice(images, 1, 0, covered), 2, 0, covered);
  const Value lines = reshape(images, {images.dim(0), covered, covered * 3});  // Longer rows than a pixel's are faster.
  const Value x = nn::siglip(reshape(lines * 2 - 1, images.shape()), w / "vision_model", c.vision);
  const int64_t side = patches / c.shuffle;
  const int64_t run = c.shuffle * c.vision.width;
  const Value squares = permute(reshape(x, {x.dim(0) * side, c.shuffle, side, run}), {0, 2, 1, 3});
  return nn::project(reshape(squares, {batch, x.dim(0) / batch * side * side, c.shuffle * run}),
                     w / "connector.modality_projection.proj", c.language.width);
}

Value add_marks(Value images, int64_t cameras, Value table, const ImageMarks& marks) {
  const auto embed = [&](const std::vector<int32_t>& tokens) {
    std::vector<int32_t> all;
    for (int64_t i = 0; i < images.dim(0); ++i) all.insert(all.end(), tokens.begin(), tokens.end());
    return gather(table, table.graph().tensor(fmt::format("tokens {}", fmt::join(all, " ")),
                                              HostTensor::from(DType::i32, {images.dim(0), std::ssize(tokens)}, all)));
  };
  const int64_t each = images.dim(1) / cameras;
  std::vector<Value> parts;
  for (int64_t i = 0; i < std::min(cameras + marks.empty_cameras, std::max(cameras, marks.slots)); ++i) {
    parts.push_back(embed({marks.fake, marks.global}));
    if (i < cameras) parts.push_back(cast(slice(images, 1, i * each, (i + 1) * each), DType::f32));
    parts.push_back(embed({marks.fake}));
  }
  return concat(parts, 1);
}

// The state, the images and the text. In LeRobot the state comes last, and it keeps that position; but its row comes
// first here, as only a sequence's end may be padding.
struct Prefix {
  Value tokens;
  Value token_count;
  int64_t others = 0;  // Its tokens that are not text.

  [[nodiscard]] KeyValues true_rows(const KeyValues& all) const {
    return {with_length(all.keys, token_count, others), with_length(all.values, token_count, others)};
  }
  // The position after its last.
  [[nodiscard]] Value end() const { return reshape(token_count, {token_count.dim(0), 1}) + static_cast<float>(others); }
};

// Each layer's keys and values. Only the state's own row sees the state.
std::vector<KeyValues> encode_prefix(const Prefix& prefix, const nn::Rotary& table, const Weights& w, const Config& c) {
  Value x = prefix.tokens;
  const int64_t rows = x.dim(1);
  const Value row = nn::range(x.graph(), rows);
  const Value is_state = less(row, x.graph().scalar(1));
  const nn::Rotary rotary = table.at(cast(prefix.end() * is_state + (row - 1), DType::i32));
  const Value bias = log(logical_not(reshape(logical_not(is_state), {1, 1, rows, 1}) * is_state));
  std::vector<KeyValues> layers;
  const nn::Attend attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
    layers.push_back(own.value());
    return attention(queries, prefix.true_rows(layers.back()), c.head_dim, biased(bias, c));
  };
  for (int64_t i = 0; i < c.language.depth; ++i) {
    x = nn::decoder_layer(x, w / "layers" / i, llama(c.language, c.kv_heads, c), rotary, attend);
  }
  return layers;
}

// What a layer without self-attention makes of the language model's rotated keys and its values.
KeyValues project_prefix(const KeyValues& layer, const Weights& w, const Config& c) {
  const int64_t width = c.kv_heads * c.head_dim;
  // `Rotary` puts the two halves of a head side by side, in the keys that come in and in the queries that meet these.
  const Shape halves{c.kv_heads, 2, c.head_dim / 2, c.kv_heads, 2, c.head_dim / 2};
  const Value paired = permute(reshape((w / "k_proj").weight({width, width}), halves), {0, 2, 1, 3, 5, 4});
  // A convolution is never quantised. Stored codes would have their blocks in the other order.
  return {convolve(layer.keys, reshape(paired, {width, width}), {0}), nn::project(layer.values, w / "v_proj", width)};
}

struct ExpertLayer {
  KeyValues prefix;
  bool has_self_attention = false;
  nn::Rotary rotary;
};

// What does not change from one denoising step to the next.
std::vector<ExpertLayer> prepare_expert(const Prefix& prefix, const std::vector<KeyValues>& language,
                                        const nn::Rotary& table, int64_t chunk, const Weights& w, const Config& c) {
  Graph& graph = prefix.tokens.graph();
  const nn::Rotary after_prefix = table.at(cast(prefix.end() + nn::range(graph, chunk), DType::i32));
  const nn::Rotary from_zero(graph, chunk, c.head_dim, kRotaryBase);
  std::vector<ExpertLayer> layers;
  for (int64_t i = 0; i < c.expert.depth; ++i) {
    const int64_t beside = i * (c.language.depth / c.expert.depth);
    if (c.self_attention_period > 0 && beside % c.self_attention_period == 0) {
      layers.push_back({prefix.true_rows(language.at(beside)), true, after_prefix});
    } else {
      const KeyValues projected = project_prefix(language.at(beside), w / "layers" / i / "self_attn", c);
      layers.push_back({prefix.true_rows(projected), false, from_zero});
    }
  }
  return layers;
}

Value run_expert(Value x, const std::vector<ExpertLayer>& layers, const Weights& w, const Config& c) {
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    const ExpertLayer& layer = layers[i];
    const nn::Attend attend = [&](Value queries, const std::optional<KeyValues>& own, Value) {
      return own ? prefix_attention(queries, layer.prefix, *own, c.head_dim)
                 : attention(queries, {layer.prefix}, c.head_dim);
    };
    x = nn::decoder_layer(x, w / "layers" / i, llama(c.expert, layer.has_self_attention ? c.kv_heads : 0, c),
                          layer.rotary, attend);
  }
  return nn::rms_norm(x, w / "norm", c.epsilon);
}

}  // namespace

void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& c,
             const PolicySettings& settings, const EntryBounds& bounds) {
  const Weights w(graph, weights);
  const int64_t batch = bounds.batch;
  graph.begin_entry(entry);
  const Value pixels = graph.input("pixels", DType::u8, {bounds.pixel_bytes});
  const Value frames = graph.input("frames", DType::i32, {batch * bounds.cameras, 5});
  const Value tokens = graph.input("tokens", DType::i32, {batch, bounds.tokens});
  const Value token_count = graph.input("token_count", DType::i32, {batch});
  const Value state = graph.input("state", DType::f32, {batch, 1, settings.state_width});
  const Value noise = graph.input("noise", DType::f32, {batch, settings.chunk, settings.action_width});
  std::optional<nn::Guidance> guidance;
  if (settings.continues) {
    guidance = {graph.input("previous", DType::f32, noise.shape()),
                graph.input("weights", DType::f32, {batch, settings.chunk, 1}), bounds.chunking.max_guidance};
  }
  const auto scale = static_cast<float>(std::sqrt(c.language.width));

  std::optional<Graph::Scope> scope(std::in_place, graph, "vision");
  const Value images = resize(pixels, frames, settings.image_size, settings.image_size, {.centred = false});
  Value seen = encode_images(images, w / kVlm, c, batch) * scale;

  scope.emplace(graph, "prefix");
  const Value table = (w / kVlm / "text_model.embed_tokens").weight({c.vocabulary, c.language.width});
  if (c.marks) seen = add_marks(seen, bounds.cameras, table, *c.marks);
  const Prefix prefix{
      concat({nn::linear(state, w / "state_proj", c.language.width), seen, gather(table, tokens) * scale}, 1),
      token_count, 1 + seen.dim(1)};
  const nn::Rotary rotary(graph, prefix.tokens.dim(1) + settings.chunk, c.head_dim, kRotaryBase);
  const std::vector<KeyValues> language = encode_prefix(prefix, rotary, w / kVlm / "text_model", c);
  const std::vector<ExpertLayer> layers = prepare_expert(prefix, language, rotary, settings.chunk, w / kExpertStack, c);

  scope.emplace(graph, "expert");
  const auto velocity = [&](Value actions, float time) {
    const Value embedded_time = nn::sinusoidal_embedding(graph, time, c.expert.width, c.min_period, c.max_period);
    const Value x =
        run_expert(nn::embed_actions(actions, embedded_time, w, "action_time_mlp"), layers, w / kExpertStack, c);
    const Value v = nn::linear(x, w / "action_out_proj", settings.action_width);
    return guidance ? guidance->steer(v, actions, time) : v;
  };
  graph.output("actions", nn::euler(noise, settings.steps, velocity));
}

}  // namespace tachy::smolvla
