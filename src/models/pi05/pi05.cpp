#include "models/pi05/pi05.h"

#include <fmt/core.h>

#include <numeric>

#include "core/error.h"
#include "models/pi05/memory.h"
#include "nn/flow.h"
#include "nn/layers.h"

namespace tachy::pi05 {
namespace {

namespace paligemma = nn::paligemma;
using nn::Weights;

constexpr auto kPaliGemma = "paligemma_with_expert.paligemma.model";
constexpr auto kExpert = "paligemma_with_expert.gemma_expert.model";

// The flow's time, as the norms of π0.5's expert take it.
struct Condition {
  Value times;                // [n, width]
  std::optional<Value> rows;  // Which of them each token has, if there are several.

  [[nodiscard]] Value by_row(Value by_time) const { return rows ? choose(by_time, *rows) : by_time; }
};

// Gemma's RMS norm or, given a condition, the adaptive one.
nn::Normed norm(Value x, const Weights& w, const std::optional<Condition>& condition) {
  if (!condition) return {paligemma::norm(x, w)};
  const int64_t width = x.dim(-1);
  const Value modulation = nn::linear(condition->times, w / "dense", 3 * width);
  const auto third = [&](int64_t i) { return slice(modulation, -1, i * width, (i + 1) * width); };
  return {nn::rms(x, paligemma::kEpsilon) * condition->by_row(third(0) + 1) + condition->by_row(third(1)),
          condition->by_row(third(2))};
}

// One Gemma layer, in either stack. Its tokens attend to `context` and to each other; their keys are appended to it.
Value layer(Value x, const Weights& w, const Stack& stack, const nn::Rotary& rotary, std::vector<KeyValues>& context,
            const std::optional<Condition>& condition = {}) {
  nn::DecoderLayer gemma = paligemma::layer(stack);
  gemma.norm = [&](Value in, const Weights& own) { return norm(in, own, condition); };
  return nn::decoder_layer(x, w, gemma, rotary, [&](Value queries, const std::optional<KeyValues>& own, Value) {
    context.push_back(*own);
    return attention(queries, context, rotary.head_dim());
  });
}

// Every camera's tokens, one camera after another: [batch, tokens, language width].
Value encode_images(Value pixels, Value frames, const Weights& w, const Config& c, int64_t batch) {
  const Graph::Scope scope(pixels.graph(), "vision");
  const Value images = resize(pixels, frames, c.image_size, c.image_size, {(c.border + 1) / 2, c.centred}) * 2 - 1;
  if (c.memory.frames > 1) return encode_videos(images, w, c, batch);
  return paligemma::encode_images(images, w, c.vision, c.language.width, batch);
}

// What the expert attends to, besides its own tokens.
struct Prefix {
  std::vector<KeyValues> layers;
  Value token_count;
  int64_t others = 0;  // Its tokens that are not text, and so never padding.

  // Later tokens count on from its last true one.
  [[nodiscard]] nn::Rotary rotary_after(int64_t rows, const Config& c) const {
    Graph& graph = token_count.graph();
    std::vector<int32_t> offsets(rows);
    std::iota(offsets.begin(), offsets.end(), others);
    const Value after_others = graph.tensor(fmt::format("count {} from {}", rows, others),
                                            HostTensor::from(DType::i32, {rows}, std::move(offsets)));
    const Value positions = cast(reshape(token_count, {token_count.dim(0), 1}) + after_others, DType::i32);
    return paligemma::rotary(graph, layers.front().keys.dim(1) + rows, c.head_dim, c.bf16_frequencies).at(positions);
  }
};

// What each layer of the language model makes of the images and the text.
Prefix encode_prefix(Value images, Value tokens, Value token_count, const Weights& root, const Config& c) {
  Graph& graph = images.graph();
  const Weights w = root / kPaliGemma / "language_model";
  const Graph::Scope scope(graph, "prefix");
  Value text = paligemma::embed((w / "embed_tokens").weight({c.vocabulary, c.language.width}), tokens);
  if (c.memory.states > 0) text = prepend_states(text, root, c);
  Value x = concat({images, with_length(text, token_count)}, 1);
  const nn::Rotary rotary = paligemma::rotary(graph, x.dim(1), c.head_dim, c.bf16_frequencies);
  Prefix prefix{.token_count = token_count, .others = images.dim(1)};
  for (int64_t i = 0; i < c.language.depth; ++i) {
    std::vector<KeyValues> context;
    x = layer(x, w / "layers" / i, c.language, rotary, context);
    prefix.layers.push_back(context.front());
    graph.tap(fmt::format("prefix.{}", i), x);
  }
  return prefix;
}

// π0's state token sees the prefix and itself but no action, so it passes through the expert once and joins the prefix.
// Its keys go first, as only a segment's end may be padding; they are already rotated to their true position.
Prefix add_state(Prefix prefix, Value state, const Weights& w, const Config& c) {
  const Graph::Scope scope(state.graph(), "state");
  const nn::Rotary rotary = prefix.rotary_after(1, c);
  Value x = nn::linear(state, w / "state_proj", c.expert.width);
  for (int64_t i = 0; i < c.expert.depth; ++i) {
    std::vector<KeyValues> context{prefix.layers.at(i)};
    x = layer(x, w / kExpert / "layers" / i, c.expert, rotary, context);
    prefix.layers[i] = {concat({context[1].keys, context[0].keys}, 1),
                        concat({context[1].values, context[0].values}, 1)};
  }
  ++prefix.others;
  return prefix;
}

// The expert's input: π0's has the time in it, and π0.5's beside it.
struct Suffix {
  Value tokens;
  std::optional<Condition> condition;
};

Value embed_time(Graph& graph, float time, const Config& c) {
  return nn::sinusoidal_embedding(graph, time, c.expert.width, c.min_period, c.max_period);
}

Suffix pi05_suffix(Value actions, float time, std::optional<Value> pinned, const Weights& w, const Config& c) {
  const int64_t width = c.expert.width;
  const Value current = embed_time(actions.graph(), time, c);
  // A pinned row is finished, so its time is 0.
  Value times = pinned ? concat({current, embed_time(actions.graph(), 0, c)}, 0) : current;
  times = silu(nn::linear(times, w / "time_mlp_in", width));
  times = silu(nn::linear(times, w / "time_mlp_out", width));
  return {nn::linear(actions, w / "action_in_proj", width), Condition{times, pinned}};
}

Suffix pi0_suffix(Value actions, float time, const Weights& w, const Config& c) {
  return {nn::embed_actions(actions, embed_time(actions.graph(), time, c), w, "time_mlp")};
}

Value velocity(const Suffix& suffix, const Prefix& prefix, const nn::Rotary& rotary, const Weights& w,
               const Config& c) {
  Value x = suffix.tokens;
  for (int64_t i = 0; i < c.expert.depth; ++i) {
    std::vector<KeyValues> context{prefix.layers.at(i)};
    x = layer(x, w / kExpert / "layers" / i, c.expert, rotary, context, suffix.condition);
  }
  return nn::linear(norm(x, w / kExpert / "norm", suffix.condition).h, w / "action_out_proj", c.action_width);
}

}  // namespace

void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& config,
             const Bounds& bounds) {
  const Weights w(graph, weights);
  const bool is_pi0 = config.variant == Config::Variant::pi0;
  if (is_pi0 && bounds.pins_rows) {
    throw Error("real-time chunking is in trained mode, which only π0.5 has; use guided mode for π0");
  }

  graph.begin_entry(entry);
  const Value pixels = graph.input("pixels", DType::u8, {bounds.pixel_bytes});
  const Value frames = graph.input("frames", DType::i32, {bounds.batch * bounds.cameras * config.memory.frames, 5});
  const Value tokens = graph.input("tokens", DType::i32, {bounds.batch, bounds.tokens});
  const Value token_count = graph.input("token_count", DType::i32, {bounds.batch});
  const Value noise = graph.input("noise", DType::f32, {bounds.batch, config.chunk, config.action_width});
  const Shape each_row{bounds.batch, config.chunk, 1};
  std::optional<Value> pinned;
  nn::Guidance guidance;
  if (bounds.pins_rows) {
    pinned = graph.input("pinned", DType::i32, {bounds.batch, config.chunk});
  } else {
    guidance = {graph.input("previous", DType::f32, noise.shape()), graph.input("weights", DType::f32, each_row),
                bounds.max_guidance};
  }

  const Value images = encode_images(pixels, frames, w / kPaliGemma, config, bounds.batch);
  Prefix prefix = encode_prefix(images, tokens, token_count, w, config);

  const Graph::Scope scope(graph, "expert");
  if (is_pi0) {
    prefix = add_state(prefix, graph.input("state", DType::f32, {bounds.batch, 1, config.state_width}), w, config);
  }
  const nn::Rotary rotary = prefix.rotary_after(config.chunk, config);
  const auto steered = [&](Value actions, float time) {
    const Suffix suffix = is_pi0 ? pi0_suffix(actions, time, w, config) : pi05_suffix(actions, time, pinned, w, config);
    const Value v = velocity(suffix, prefix, rotary, w, config);
    return pinned ? v - v * reshape(*pinned, each_row) : guidance.steer(v, actions, time);
  };
  graph.output("actions", nn::euler(noise, config.steps, steered));
}

}  // namespace tachy::pi05
