#include "models/xvla/xvla.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "nn/activations.h"
#include "nn/layers.h"

namespace tachy::xvla {
namespace {

// Every domain has a row of the table.
Value of_domain(const nn::Weights& w, const Shape& shape, const Config& c) {
  return reshape(slice(w.weight({c.domains, element_count(shape)}), 0, c.domain, c.domain + 1), shape);
}

Value project_features(Value x, const nn::Weights& w, const Config& c) {
  if (!c.projections_by_domain) return nn::linear(x, w, c.width);
  return project_transposed(x, of_domain(w / "fc", {x.dim(-1), c.width}, c)) + of_domain(w / "bias", {c.width}, c);
}

// LeRobot normalises before it pads, so the border is the mean colour. A negative value marks it until then.
Value prepare_images(Value pixels, Value frames, const Config& c) {
  Graph& graph = pixels.graph();
  const Value x = resize(pixels, frames, c.frame_height, c.frame_width, {.value = -1, .centred = false});
  if (!c.imagenet_statistics) return maximum(x, 0);
  const Value normalized =
      (x - nn::constant(graph, {0.485F, 0.456F, 0.406F})) / nn::constant(graph, {0.229F, 0.224F, 0.225F});
  return normalized * less(graph.scalar(-1), x);
}

// The tokens after the actions', which are the same at every step: the first view with the text, the other views, and
// the soft prompts. All but those have positions.
Value encode_context(Value views, Value tokens, Value positions, int64_t chunk, const nn::Weights& w, const Config& c) {
  const int64_t batch = tokens.dim(0);
  const int64_t each = views.dim(1);
  views = reshape(views, {batch, views.dim(0) / batch * each, views.dim(2)});
  const Value encoded = encode_with_text(slice(views, 1, 0, each), tokens, w / "vlm.language_model", c.language);
  const nn::Weights own = w / "transformer";
  Value x = project_features(encoded, own / "vlm_proj", c);
  // With a single view, this only accounts for the weights.
  views = project_features(pad(views, 1, 0, c.views * each - views.dim(1)), own / "aux_visual_proj", c);
  if (c.views > 1) x = concat({x, slice(views, 1, each, views.dim(1))}, 1);
  if (chunk + x.dim(1) > c.positions) {
    throw Error("the actions, the views and the prompt take {} tokens; max_len_seq in config.json is {}",
                chunk + x.dim(1), c.positions);
  }
  x = x + slice(positions, 1, chunk, chunk + x.dim(1));
  if (c.soft_prompts == 0) return x;
  const Value prompts = cast(of_domain(own / "soft_prompt_hub", {1, c.soft_prompts, c.width}, c), DType::f32);
  return concat({x, concat(std::vector(batch, prompts), 0)}, 1);
}

// Cosines, then sines, as [1, width].
Value embed_time(Graph& graph, float time, int64_t width) {
  constexpr double kMaxPeriod = 100;
  const int64_t half = width / 2;
  std::vector<float> embedding(width);
  for (int64_t i = 0; i < half; ++i) {
    const double angle = time * std::pow(kMaxPeriod, -static_cast<double>(i) / static_cast<double>(half));
    embedding[i] = static_cast<float>(std::cos(angle));
    embedding[half + i] = static_cast<float>(std::sin(angle));
  }
  return reshape(nn::constant(graph, embedding), {1, width});
}

// 1 for each of `width` dimensions, but 0 for the grippers.
Value without_grippers(Graph& graph, int64_t width, const Config& c) {
  std::vector<float> mask(width);
  for (int64_t i = 0; i < width; ++i) mask[i] = std::ranges::count(c.grippers, i) > 0 ? 0 : 1;
  return nn::constant(graph, mask);
}

Value transformer_block(Value x, const nn::Weights& w, const Config& c) {
  std::optional<Graph::Scope> scope(std::in_place, x.graph(), "attention");
  Value h = nn::layer_norm(x, w / "norm1", kNormEpsilon);
  std::array<Value, 3> qkv;
  for (int64_t part = 0; part < 3; ++part) {
    qkv.at(part) = qkv_product(h, w / "attn.qkv", part) + qkv_bias(w / "attn.qkv", c.width, part);
  }
  x = x + nn::linear(attention(qkv[0], {{qkv[1], qkv[2]}}, c.width / c.heads), w / "attn.proj", c.width);

  scope.emplace(x.graph(), "mlp");
  h = nn::linear(nn::layer_norm(x, w / "norm2", kNormEpsilon), w / "mlp.fc1", c.hidden);
  return x + nn::linear(gelu_tanh(h), w / "mlp.fc2", c.width);
}

Value denoise(Value noise, std::optional<Value> state, Value context, Value positions, int64_t steps,
              const nn::Weights& w, const Config& c) {
  Graph& graph = noise.graph();
  const int64_t chunk = noise.dim(1);
  const int64_t width = noise.dim(2);
  // One matrix encodes [action, state, time]. Each of those has its own rows, and only the first changes by token.
  const int64_t time_row = width + (state ? state->dim(-1) : 0);
  const Value encoder = of_domain(w / "action_encoder.fc", {time_row + c.time_width, c.width}, c);
  const auto encode = [&](Value x, int64_t row) {
    return matmul(x, permute(slice(encoder, 0, row, row + x.dim(-1)), {1, 0}));
  };
  Value fixed = slice(positions, 1, 0, chunk) + of_domain(w / "action_encoder.bias", {c.width}, c);
  if (state) fixed = fixed + encode(*state * without_grippers(graph, state->dim(-1), c), width);
  const Value decoder = permute(of_domain(w / "action_decoder.fc", {c.width, width}, c), {1, 0});
  const Value is_joint = without_grippers(graph, width, c);

  Value actions;
  for (int64_t step = steps; step > 0; --step) {
    const auto time = static_cast<float>(static_cast<double>(step) / static_cast<double>(steps));
    const Value noisy =
        step == steps ? noise : noise * nn::constant(graph, {time}) + actions * nn::constant(graph, {1 - time});
    Value x = encode(noisy * is_joint, 0) + fixed;
    x = concat({x + encode(embed_time(graph, time, c.time_width), time_row), context}, 1);
    for (int64_t i = 0; i < c.depth; ++i) x = transformer_block(x, w / "blocks" / i, c);
    actions = matmul(nn::layer_norm(slice(x, 1, 0, chunk), w / "norm", kNormEpsilon), decoder) +
              of_domain(w / "action_decoder.bias", {width}, c);
  }
  return actions * is_joint + nn::sigmoid(actions) * logical_not(is_joint);
}

}  // namespace

void add_act(Graph& graph, const std::string& entry, nn::WeightSource& weights, const Config& c,
             const PolicySettings& settings, const EntryBounds& bounds) {
  const nn::Weights w(graph, weights);
  const int64_t batch = bounds.batch;
  graph.begin_entry(entry);
  const Value pixels = graph.input("pixels", DType::u8, {bounds.pixel_bytes});
  const Value frames = graph.input("frames", DType::i32, {batch * bounds.cameras, 5});
  const Value tokens = graph.input("tokens", DType::i32, {batch, bounds.tokens});
  const Value noise = graph.input("noise", DType::f32, {batch, settings.chunk, settings.action_width});
  std::optional<Value> state;
  if (settings.takes_state) state = graph.input("state", DType::f32, {batch, 1, settings.state_width});
  const Value positions = w.parameter("transformer.pos_emb", {1, c.positions, c.width});

  std::optional<Graph::Scope> scope(std::in_place, graph, "vision");
  const Value views =
      encode_views(prepare_images(pixels, frames, c), w / "vlm", c.vision, c.language.width, c.old_layout);
  scope.emplace(graph, "prefix");
  const Value context = encode_context(views, tokens, positions, settings.chunk, w, c);
  scope.emplace(graph, "expert");
  graph.output("actions", denoise(noise, state, context, positions, settings.steps, w / "transformer", c));
}

}  // namespace tachy::xvla
