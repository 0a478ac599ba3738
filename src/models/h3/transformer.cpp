#include "models/h3/transformer.h"

#include "models/h3/layers.h"
#include "nn/axes.h"
#include "nn/flow.h"
#include "nn/integers.h"
#include "nn/layers.h"

namespace tachy::h3 {
namespace {

using nn::Weights;

// `rotary` is null for the text's own blocks.
Value self_attention(Value h, const Weights& w, const Rotary3d* rotary, const TransformerConfig& c) {
  const Graph::Scope scope(h.graph(), "attention");
  const int64_t width = c.heads * c.head_dim;
  const auto normed = [&](const char* projection, const char* norm) {
    if (rotary == nullptr)
      return nn::rms_norm(nn::project(h, w / projection, width), w / norm, c.head_epsilon, c.head_dim);
    const Value scale = tile(rotary->paired((w / norm).weight({c.head_dim})), width);
    const Value heads = matmul(h, rotary->paired((w / projection).weight({width, c.width})));
    return rotary->rotate(nn::rms(heads, c.head_epsilon, c.head_dim) * scale);
  };
  const Value queries = normed("to_q", "norm_q");
  const Value keys = normed("to_k", "norm_k");
  const Value values = nn::project(h, w / "to_v", width);
  return nn::project(attention(queries, {{keys, values}}, c.head_dim), w / "to_out.0", c.width);
}

// A row for each role of each pass, already through the activation that every modulation starts with.
Value embed_times(Graph& graph, std::span<const Times> schedule, const Weights& w, const TransformerConfig& c) {
  std::vector<float> waves;
  for (const Times& times : schedule) {
    for (const float time : times) std::ranges::copy(nn::timestep_embedding(time), std::back_inserter(waves));
  }
  const Shape shape{std::ssize(schedule) * kRoles, nn::kTimestepWidth};
  const Value x = graph.tensor("times", HostTensor::from(DType::f32, shape, std::move(waves)));
  return silu(nn::linear(silu(nn::linear(x, w / "linear_1", c.time_hidden)), w / "linear_2", c.time_width));
}

// A block's projection makes six parts for each of three modalities. Each role keeps its own, and a key frame is video.
Value modulation_table(Value times, const Weights& w, int64_t width) {
  constexpr int32_t kModalities = 3;
  constexpr std::array<int32_t, kRoles> kModalityOf{0, 1, 2, 0};
  std::vector<int32_t> own(times.dim(0));
  for (int32_t row = 0; row < times.dim(0); ++row) own[row] = row * kModalities + kModalityOf.at(row % kRoles);
  const Value all = reshape(nn::linear(times, w, kModalities * 6 * width), {times.dim(0) * kModalities, 6 * width});
  return gather(all, nn::integers(times.graph(), {times.dim(0)}, own));
}

// Each row of a sequence looks up its own row of a table, whose parts are as wide as the sequence.
struct Modulation {
  Value table;
  Value rows;
  int64_t width = 0;

  [[nodiscard]] Value part(int64_t index) const {
    return choose(slice(table, -1, index * width, (index + 1) * width), rows);
  }
  // The shift is the `first` part, and the scale the next.
  [[nodiscard]] Value of(Value normal, int64_t first) const { return normal * part(first + 1) + normal + part(first); }
};

Value modulated_block(Value x, const Weights& w, const Modulation& m, const Rotary3d& rotary,
                      const TransformerConfig& c) {
  x = x + self_attention(m.of(nn::rms_norm(x, w / "norm1", c.epsilon), 0), w / "attn", &rotary, c) * m.part(2);
  const Graph::Scope scope(x.graph(), "mlp");
  return x + swiglu(m.of(nn::rms_norm(x, w / "norm2", c.epsilon), 3), w / "ff", c.hidden, Biases::without) * m.part(5);
}

}  // namespace

Value refine_text(Value rows, const Weights& model, const TransformerConfig& c) {
  const Weights w = model / "transformer";
  Value x = nn::linear(rows, w / "context_embedder", c.width);
  for (int64_t i = 0; i < c.refiner_layers; ++i) {
    const Weights block = w / "token_refiner.refiner_blocks" / i;
    x = x + self_attention(nn::rms_norm(x, block / "norm1", c.epsilon), block / "attn", nullptr, c);
    x = x + swiglu(nn::rms_norm(x, block / "norm2", c.epsilon), block / "ff", c.hidden, Biases::without);
  }
  return nn::rms_norm(x, w / "token_refiner.final_norm", c.final_epsilon);
}

Velocities velocities(const Sequence& sequence, std::span<const Times> schedule, const Weights& model,
                      const TransformerConfig& c) {
  const auto& [video, key_rows, audio, text, positions, modulations] = sequence;
  Graph& graph = video.graph();
  const Weights w = model / "transformer";
  const Value times = embed_times(graph, schedule, w / "time_embedder", c);
  const Rotary3d rotary(positions, c.head_dim, c.axis_pairs, c.theta, "transformer");

  Value x =
      concat({nn::linear(video, w / "proj_in", c.width), nn::linear(audio, w / "audio_proj_in", c.width), text}, 1);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Weights block = w / "transformer_blocks" / i;
    const Modulation modulation{modulation_table(times, block / "adaln_proj.linear", c.width), modulations, c.width};
    x = modulated_block(x, block, modulation, rotary, c);
  }

  const Value table = nn::linear(times, w / "norm_out.linear", 2 * c.width);
  const auto head = [&](int64_t first, int64_t end, const char* name, int64_t width) {
    // A sequence that has a length cannot be sliced.
    const Value rows = cast(nn::range(graph, end - first) + static_cast<float>(first), DType::i32);
    const Value own = gather(x, reshape(rows, {1, end - first}));
    const Modulation modulation{table, slice(modulations, 1, first, end), c.width};
    return nn::linear(modulation.of(nn::rms_norm(own, w / "norm_out.norm", c.final_epsilon), 0), w / name, width);
  };
  return {head(key_rows, video.dim(1), "proj_out", video.dim(2)),
          head(video.dim(1), video.dim(1) + audio.dim(1), "audio_proj_out", audio.dim(2))};
}

}  // namespace tachy::h3
