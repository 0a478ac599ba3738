#include "models/pi05/memory.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "nn/layers.h"
#include "nn/transformer/encoder.h"

namespace tachy::pi05 {
namespace {

constexpr int64_t kVisionHead = 72;

// Sines and cosines, interleaved, of each frame's distance from the present. The present's are zero.
Value embed_ages(Graph& graph, int64_t frames, int64_t width) {
  std::vector<float> values;
  for (int64_t position = 1 - frames; position <= 0; ++position) {
    for (int64_t i = 0; i < width; i += 2) {
      const double angle =
          static_cast<double>(position) * std::pow(1e4, -static_cast<double>(i) / static_cast<double>(width));
      values.insert(values.end(), {static_cast<float>(std::sin(angle)), static_cast<float>(std::cos(angle) - 1)});
    }
  }
  return graph.tensor(fmt::format("{} ages, {} wide", frames, width),
                      HostTensor::from(DType::f32, {frames, 1, width}, std::move(values)));
}

// A SigLIP layer whose values are first mixed along time, patch by patch. x: [videos * frames, patches, width].
Value space_time_layer(Value x, Value ages, Value time_bias, const nn::Weights& w, const Stack& vision) {
  const int64_t videos = time_bias.dim(0);
  const int64_t frames = ages.dim(0);
  const Value aged = reshape(reshape(x, {videos, frames, x.dim(1), vision.width}) + ages, x.shape());
  Value h = nn::layer_norm(aged, w / "layer_norm1", nn::paligemma::kEpsilon);
  const Value q = nn::linear(h, w / "self_attn.q_proj", vision.width);
  const Value k = nn::linear(h, w / "self_attn.k_proj", vision.width);
  const Value v = nn::linear(h, w / "self_attn.v_proj", vision.width);
  // Along time, each head of each patch is a head of its own.
  const auto by_time = [&](Value rows) { return reshape(rows, {videos, frames, x.dim(1) * vision.width}); };
  const Scores scores{.scale = static_cast<float>(1 / std::sqrt(kVisionHead)), .bias = time_bias};
  const Value mixed = reshape(attention(by_time(q), {by_time(k), by_time(v)}, kVisionHead, scores), x.shape());
  x = x + nn::linear(attention(q, {KeyValues{k, mixed}}, kVisionHead), w / "self_attn.out_proj", vision.width);

  h = nn::layer_norm(x, w / "layer_norm2", nn::paligemma::kEpsilon);
  return x + nn::linear(gelu_tanh(nn::linear(h, w / "mlp.fc1", vision.hidden)), w / "mlp.fc2", vision.width);
}

// How many of the oldest are from before the episode.
int64_t count_hidden(const std::vector<int64_t>& ages, int64_t tick) {
  return std::ranges::count_if(ages, [&](int64_t age) { return age > tick; });
}

}  // namespace

Value encode_videos(Value images, const nn::Weights& w, const Config& c, int64_t batch) {
  Graph& graph = images.graph();
  const auto [width, hidden, depth] = c.vision;
  const auto [frames, states, every] = c.memory;
  if (width % kVisionHead != 0 || every > depth) {
    throw Error(
        "SigLIP has {} layers of width {}; expected heads of {}, and at least memory_temporal_attention_every, {}",
        depth, width, kVisionHead, every);
  }
  const int64_t videos = images.dim(0) / frames;
  const Value time_bias = graph.input("time_bias", DType::f32, {videos, 1, frames, frames});
  const Value ages = embed_ages(graph, frames, width);
  const nn::Weights tower = w / "vision_tower.vision_model";
  const nn::EncoderLayer spatial{.epsilon = nn::paligemma::kEpsilon,
                                 .attention = {.head_dim = kVisionHead},
                                 .mlp = {.hidden = hidden, .activation = Fn::gelu_tanh}};

  Value x = nn::embed_patches(images, tower / "embeddings.patch_embedding", nn::paligemma::kPatch, width);
  const int64_t patches = x.dim(1);
  x = x + (tower / "embeddings.position_embedding").weight({patches, width});
  for (int64_t i = 0; i < depth; ++i) {
    const nn::Weights layer = tower / "encoder.layers" / i;
    x = (i + 1) % every == 0 ? space_time_layer(x, ages, time_bias, layer, c.vision)
                             : nn::encoder_layer(x, layer, spatial);
    // No later layer looks at the past.
    if (i + 1 == depth / every * every) {
      x = slice(reshape(x, {videos, frames * patches, width}), 1, (frames - 1) * patches, frames * patches);
    }
  }
  x = nn::layer_norm(x, tower / "post_layernorm", nn::paligemma::kEpsilon);
  return nn::linear(reshape(x, {batch, videos / batch * patches, width}), w / "multi_modal_projector.linear",
                    c.language.width);
}

Value prepend_states(Value text, const nn::Weights& w, const Config& c) {
  Graph& graph = text.graph();
  const Value states = graph.input("state", DType::f32, {text.dim(0), c.memory.states, c.state_width});
  const Value all = concat({nn::linear(states, w / "proprio_history_proj", c.language.width), text}, 1);
  const Value order = graph.input("order", DType::i32, {all.dim(0), all.dim(1)});
  return gather(reshape(all, {all.dim(0) * all.dim(1), c.language.width}), order);
}

void write_memory(const Ports& ports, std::span<const ActionRequest> batch, const PolicySettings& settings,
                  const Memory& memory) {
  std::vector<float> bias;
  std::vector<int32_t> order;
  std::vector<int32_t> counts;
  const int64_t rows = memory.states + ports.entry.inputs.at("tokens").shape.back();
  for (int64_t slot = 0; slot < std::ssize(batch); ++slot) {
    const ActionRequest& request = batch[slot];
    const int64_t hidden_frames = count_hidden(settings.frame_ages, request.tick);
    for (int64_t frame = 0; frame < std::ssize(request.frames); ++frame) {
      const int64_t query = frame % memory.frames;
      for (int64_t key = 0; key < memory.frames; ++key) {
        const bool is_seen = key == query || (key >= hidden_frames && key < query);
        bias.push_back(is_seen ? 0 : -std::numeric_limits<float>::infinity());
      }
    }
    const int64_t hidden_states = count_hidden(settings.state_ages, request.tick);
    for (int64_t row = 0; row < rows; ++row) {
      order.push_back(static_cast<int32_t>(slot * rows + std::min(row + hidden_states, rows - 1)));
    }
    counts.push_back(static_cast<int32_t>(memory.states - hidden_states + std::ssize(request.tokens)));
  }
  if (memory.frames > 1) ports.write("time_bias", bias);
  if (memory.states == 0) return;
  ports.write("order", order);
  ports.write("token_count", counts);
}

}  // namespace tachy::pi05
