#include "models/pi05/pi05.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "nn/flow.h"
#include "nn/layers.h"
#include "nn/siglip.h"

namespace tachy::pi05 {
namespace {

using nn::Weights;

constexpr int64_t kHeads = 8;  // They share one key and value head.
constexpr int64_t kHeadDim = 256;
constexpr float kTheta = 10'000;
constexpr float kEpsilon = 1e-6F;

// A branch's input, and what its output is multiplied by.
struct Normed {
  Value h;
  std::optional<Value> gate;

  [[nodiscard]] Value gated(Value branch) const { return gate ? branch * *gate : branch; }
};

// Gemma's RMS norm or, given a condition, the expert's adaptive one.
Normed norm(Value x, const Weights& w, std::optional<Value> condition) {
  const int64_t width = x.dim(-1);
  if (!condition) return {nn::rms(x, kEpsilon) * (w.weight({width}) + 1)};
  const Value modulation = nn::linear(*condition, w / "dense", 3 * width);
  const auto third = [&](int64_t i) { return slice(modulation, -1, i * width, (i + 1) * width); };
  return {nn::rms(x, kEpsilon) * (third(0) + 1) + third(1), third(2)};
}

// One Gemma layer, in either stack. Its tokens attend to `context` and to each other; their keys are appended to it.
Value layer(Value x, const Weights& w, const Stack& stack, const nn::Rotary& rotary, std::vector<KeyValues>& context,
            std::optional<Value> condition = {}) {
  {
    const Graph::Scope scope(x.graph(), "attention");
    const Normed in = norm(x, w / "input_layernorm", condition);
    const Value q = rotary.project(in.h, w / "self_attn.q_proj", kHeads);
    context.push_back(
        {rotary.project(in.h, w / "self_attn.k_proj", 1), nn::project(in.h, w / "self_attn.v_proj", kHeadDim)});
    x = x + in.gated(nn::project(attention(q, context, kHeadDim), w / "self_attn.o_proj", stack.width));
  }
  const Graph::Scope scope(x.graph(), "mlp");
  const Normed in = norm(x, w / "post_attention_layernorm", condition);
  const Value gate = gelu_tanh(nn::project(in.h, w / "mlp.gate_proj", stack.hidden));
  const Value up = nn::project(in.h, w / "mlp.up_proj", stack.hidden);
  return x + in.gated(nn::project(gate * up, w / "mlp.down_proj", stack.width));
}

// Every camera's tokens, one camera after another: [batch, tokens, language width].
Value see(Value pixels, Value frames, const Weights& w, const Config& c, int64_t batch) {
  const Graph::Scope scope(pixels.graph(), "vision");
  const Value images = resize(pixels, frames, c.image_size, c.image_size) * 2 - 1;
  const Value x = nn::siglip(images, w / "vision_tower.vision_model", c.vision.width, c.vision.hidden, c.vision.depth);
  return nn::linear(reshape(x, {batch, row_count(x.shape()) / batch, c.vision.width}),
                    w / "multi_modal_projector.linear", c.language.width);
}

// What each layer of the language model makes of the images and the text, for the expert's layer to attend to.
std::vector<std::vector<KeyValues>> read(Value seen, Value tokens, Value token_count, const Weights& w,
                                         const Config& c) {
  Graph& graph = seen.graph();
  const Graph::Scope scope(graph, "prefix");
  const Value words = gather((w / "embed_tokens").weight({c.vocabulary, c.language.width}), tokens);
  Value x = concat({seen, with_length(words * std::sqrt(static_cast<float>(c.language.width)), token_count)}, 1);
  const nn::Rotary rotary(graph, x.dim(1), kHeadDim, kTheta);
  std::vector<std::vector<KeyValues>> contexts(c.language.depth);
  for (int64_t i = 0; i < c.language.depth; ++i) {
    x = layer(x, w / "layers" / i, c.language, rotary, contexts[i]);
    graph.tap(fmt::format("prefix.{}", i), x);
  }
  return contexts;
}

// Action tokens count on from the last true token of the prefix.
nn::Rotary action_rotary(Value token_count, int64_t image_tokens, int64_t prefix_bound, int64_t chunk) {
  Graph& graph = token_count.graph();
  std::vector<int32_t> offsets(chunk);
  std::iota(offsets.begin(), offsets.end(), image_tokens);
  const Value after_images = graph.tensor(fmt::format("count {} from {}", chunk, image_tokens),
                                          HostTensor::from(DType::i32, {chunk}, std::move(offsets)));
  const Value positions = cast(reshape(token_count, {token_count.dim(0), 1}) + after_images, DType::i32);
  return nn::Rotary(graph, prefix_bound + chunk, kHeadDim, kTheta).at(positions);
}

}  // namespace

void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const Bounds& bounds) {
  const Weights w(graph, weights);
  const Weights paligemma = w / "paligemma_with_expert.paligemma.model";
  const Weights expert = w / "paligemma_with_expert.gemma_expert.model";
  const int64_t width = config.expert.width;

  graph.begin_entry(entry);
  const Value pixels = graph.input("pixels", DType::u8, {bounds.pixel_bytes});
  const Value frames = graph.input("frames", DType::i32, {bounds.batch * bounds.cameras, 5});
  const Value tokens = graph.input("tokens", DType::i32, {bounds.batch, bounds.tokens});
  const Value token_count = graph.input("token_count", DType::i32, {bounds.batch});
  const Value noise = graph.input("noise", DType::f32, {bounds.batch, config.chunk, config.action_width});

  const Value seen = see(pixels, frames, paligemma, config, bounds.batch);
  const auto prefix = read(seen, tokens, token_count, paligemma / "language_model", config);

  const Graph::Scope scope(graph, "expert");
  const nn::Rotary rotary = action_rotary(token_count, seen.dim(1), seen.dim(1) + bounds.tokens, config.chunk);
  const auto velocity = [&](Value actions, float time) {
    Value condition = nn::embed_time(graph, time, width, config.min_period, config.max_period);
    condition = silu(nn::linear(condition, w / "time_mlp_in", width));
    condition = silu(nn::linear(condition, w / "time_mlp_out", width));
    Value x = nn::linear(actions, w / "action_in_proj", width);
    for (int64_t i = 0; i < config.expert.depth; ++i) {
      std::vector<KeyValues> context = prefix.at(i);
      x = layer(x, expert / "layers" / i, config.expert, rotary, context, condition);
    }
    return nn::linear(norm(x, expert / "norm", condition).h, w / "action_out_proj", config.action_width);
  };
  graph.output("actions", nn::euler(noise, config.steps, velocity));
}

}  // namespace tachy::pi05
