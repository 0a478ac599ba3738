#include "models/groot/groot.h"

#include <fmt/core.h>

#include <cmath>
#include <optional>

#include "models/groot/framing.h"
#include "models/groot/qwen.h"
#include "nn/layers.h"

namespace tachy::groot {
namespace {

using nn::Weights;

constexpr float kEpsilon = 1e-5F;
constexpr float kOutputEpsilon = 1e-6F;
constexpr int64_t kTimeWidth = 256;

// Each embodiment has its own such layer.
Value own_linear(Value x, const Weights& w, int64_t width, const Config& c) {
  return nn::linear(x, w / c.embodiment, width);
}

Value own_mlp(Value x, const Weights& w, int64_t width, const Config& c) {
  return own_linear(maximum(own_linear(x, w / "layer1", c.hidden, c), 0), w / "layer2", width, c);
}

// Rows to attend to. If there are `counts`, they end in so many tokens of text, and then its padding.
struct Context {
  Value rows;
  std::optional<Value> counts;
  int64_t before_text = 0;
};

// The two halves of a block. `h` is the normed x.
Value attend(Value x, Value h, const Context& context, const Weights& w, const Stack& stack) {
  const Graph::Scope scope(x.graph(), "attention");
  const auto of_context = [&](const std::string& name) {
    const Value all = nn::linear(context.rows, w / name, stack.width());
    return context.counts ? with_length(all, *context.counts, context.before_text) : all;
  };
  const Value queries = nn::linear(h, w / "to_q", stack.width());
  const KeyValues seen{of_context("to_k"), of_context("to_v")};
  return x + nn::linear(attention(queries, {seen}, stack.head_dim), w / "to_out.0", stack.width());
}

Value feed_forward(Value x, Value h, const Weights& w) {
  const Graph::Scope scope(x.graph(), "mlp");
  return x + nn::linear(gelu_tanh(nn::linear(h, w / "net.0.proj", 4 * x.dim(-1))), w / "net.2", x.dim(-1));
}

// What the DiT's cross-attentions read, in turn. The mixer knows no positions, so the images may come first.
std::vector<Context> mix(const Features& features, Value token_count, const Weights& w, const Config& c) {
  const Graph::Scope scope(token_count.graph(), "mixer");
  const int64_t seen = features.images.dim(1);
  Value x = concat({features.images, features.text}, 1);
  if (c.norms_features) x = nn::layer_norm(x, w / "vlln", kEpsilon);
  for (int64_t i = 0; i < c.mixer.depth; ++i) {
    const Weights block = w / "vl_self_attention.transformer_blocks" / i;
    const Value h = nn::layer_norm(x, block / "norm1", kEpsilon);
    x = attend(x, h, {h, token_count, seen}, block / "attn1", c.mixer);
    x = feed_forward(x, nn::layer_norm(x, block / "norm3", kEpsilon), block / "ff");
  }
  if (c.text_period == 0) return {{x, token_count, seen}};
  std::vector<Context> turns(c.text_period, {slice(x, 1, 0, seen)});
  turns.front() = {slice(x, 1, seen, x.dim(1)), token_count};
  return turns;
}

// Sines and cosines, [1, width], at frequencies that fall from 1 by a factor of 10,000 over `span` of them.
Value embed_timestep(Graph& graph, int64_t timestep, int64_t width, int64_t span, bool cosines_first) {
  std::vector<float> waves(width);
  for (int64_t i = 0; i < width / 2; ++i) {
    const double angle =
        static_cast<double>(timestep) * std::pow(1e4, -static_cast<double>(i) / static_cast<double>(span));
    waves[i] = static_cast<float>(cosines_first ? std::cos(angle) : std::sin(angle));
    waves[width / 2 + i] = static_cast<float>(cosines_first ? std::sin(angle) : std::cos(angle));
  }
  return graph.tensor(fmt::format("timestep {} {} {} {}", timestep, width, span, cosines_first),
                      HostTensor::from(DType::f32, {1, width}, std::move(waves)));
}

Value embed_actions(Value actions, int64_t timestep, const Weights& w, const Config& c) {
  const int64_t width = c.dit.width();
  const Weights encoder = w / "action_encoder";
  const Value alone = own_linear(actions, encoder / "W1", width, c);
  const Value time = embed_timestep(actions.graph(), timestep, width, width / 2, /*cosines_first=*/false);
  const Value both = concat({alone, alone * 0 + time}, 2);
  const Value x = own_linear(silu(own_linear(both, encoder / "W2", width, c)), encoder / "W3", width, c);
  return c.positions > 0 ? x + slice((w / "position_embedding").weight({c.positions, width}), 0, 0, c.horizon) : x;
}

// x: [batch, the state's token and the actions', width].
Value dit(Value x, int64_t timestep, const std::vector<Context>& turns, const Weights& w, const Config& c) {
  const int64_t width = c.dit.width();
  const Weights embedder = w / "timestep_encoder.timestep_embedder";
  Value time = embed_timestep(x.graph(), timestep, kTimeWidth, kTimeWidth / 2 - 1, /*cosines_first=*/true);
  time = silu(nn::linear(silu(nn::linear(time, embedder / "linear_1", width)), embedder / "linear_2", width));
  const auto modulated = [&](Value normed, const Weights& own, int64_t scale_at) {
    const Value both = nn::linear(time, own, 2 * width);
    const auto half = [&](int64_t at) { return slice(both, -1, at * width, (at + 1) * width); };
    return normed * (half(scale_at) + 1) + half(1 - scale_at);
  };
  for (int64_t i = 0; i < c.dit.depth; ++i) {
    const Weights block = w / "transformer_blocks" / i;
    const Value h = modulated(nn::layer_norm(x, kEpsilon), block / "norm1.linear", 0);
    x = attend(x, h, i % 2 == 1 ? Context{h} : turns[i / 2 % turns.size()], block / "attn1", c.dit);
    x = feed_forward(x, nn::layer_norm(x, kEpsilon), block / "ff");
  }
  return nn::linear(modulated(nn::layer_norm(x, kOutputEpsilon), w / "proj_out_1", 1), w / "proj_out_2", c.hidden);
}

Value widened(Value x) { return pad(x, -1, 0, padded(x.dim(-1)) - x.dim(-1)); }

}  // namespace

void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const Bounds& bounds) {
  const Weights backbone = Weights(graph, weights) / "backbone.model.model";
  const Weights w = Weights(graph, weights) / "action_head";
  const Shape frames{bounds.batch * bounds.frames, bounds.frame_height, bounds.frame_width, 3};

  graph.begin_entry(entry);
  const Value pixels = graph.input("pixels", DType::u8, {element_count(frames)});
  const Value tokens = graph.input("tokens", DType::i32, {bounds.batch, bounds.tokens});
  const Value token_count = graph.input("token_count", DType::i32, {bounds.batch});
  const Value start = graph.input("start", DType::i32, {bounds.batch});
  const Value state = graph.input("state", DType::f32, {bounds.batch, 1, config.state_width});
  const Value noise = graph.input("noise", DType::f32, {bounds.batch, config.horizon, config.action_width});
  const Value freedom = graph.input("freedom", DType::f32, {bounds.batch, config.horizon, 1});

  const Value images = frame_images(reshape(pixels, frames), config.framing, nn::kQwenMerge * config.backbone.patch);
  const Features features = encode_prompt(images, tokens, start, backbone, config.backbone, bounds);
  const std::vector<Context> turns = mix(features, token_count, w, config);

  // Here the noise is at time 0.
  const Graph::Scope scope(graph, "expert");
  const Value state_token = own_mlp(widened(state), w / "state_encoder", config.dit.width(), config);
  Value actions = widened(noise);
  for (int64_t step = 0; step < config.steps; ++step) {
    const double time = static_cast<double>(step) / static_cast<double>(config.steps);
    const auto timestep = static_cast<int64_t>(time * static_cast<double>(config.timesteps));
    const Value x = concat({state_token, embed_actions(actions, timestep, w, config)}, 1);
    const Value out =
        own_mlp(dit(x, timestep, turns, w / "model", config), w / "action_decoder", actions.dim(-1), config);
    actions = actions + slice(out, 1, 1, out.dim(1)) * freedom / static_cast<float>(config.steps);
  }
  graph.output("actions", slice(slice(actions, 1, 0, bounds.chunk), 2, 0, config.action_width));
}

}  // namespace tachy::groot
