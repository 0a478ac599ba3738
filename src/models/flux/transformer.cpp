#include "models/flux/transformer.h"

#include <fmt/core.h>

#include <array>

#include "nn/layers.h"
#include "nn/transformer/rotary.h"

namespace tachy::flux {
namespace {

using nn::Weights;

// The names of a double block's weights, which differ between its two streams.
struct Stream {
  std::array<const char*, 3> qkv;
  const char* query_norm;
  const char* key_norm;
  const char* out;
  const char* mlp;
  const char* own_modulation;     // FLUX.1's, in each block.
  const char* shared_modulation;  // FLUX.2's, for all of them.
};
constexpr std::array kStreams{
    Stream{{"add_q_proj", "add_k_proj", "add_v_proj"},
           "norm_added_q",
           "norm_added_k",
           "to_add_out",
           "ff_context",
           "norm1_context",
           "double_stream_modulation_txt"},
    Stream{{"to_q", "to_k", "to_v"}, "norm_q", "norm_k", "to_out.0", "ff", "norm1", "double_stream_modulation_img"}};
constexpr const Stream& kImage = kStreams[1];
constexpr auto kLastModulation = "norm_out";

std::string double_modulation(int64_t block, const Stream& stream, const TransformerConfig& c) {
  return c.is_flux2() ? stream.shared_modulation
                      : fmt::format("transformer_blocks.{}.{}", block, stream.own_modulation);
}

std::string single_modulation(int64_t block, const TransformerConfig& c) {
  return c.is_flux2() ? "single_stream_modulation" : fmt::format("single_transformer_blocks.{}.norm", block);
}

// Only FLUX.1 has biases.
Value dense(Value x, const Weights& w, int64_t width, const TransformerConfig& c) {
  return c.is_flux2() ? nn::project(x, w, width) : nn::linear(x, w, width);
}

// Of the rows from `first` to `end`, where the text's come before the images'. A position is the image's number times
// ten, the row, the column, and in FLUX.2 the place in the text.
nn::Rotary rotary(const Step& step, int64_t first, int64_t end, const TransformerConfig& c) {
  const int64_t coordinates = std::ssize(c.axes);
  std::vector<float> all;
  const auto add = [&](const std::array<int64_t, 4>& position) {
    all.insert(all.end(), position.begin(), position.begin() + coordinates);
  };
  for (int64_t row = 0; row < step.text.dim(1); ++row) add({0, 0, 0, row});
  for (int64_t image = 0; image < std::ssize(step.grids); ++image) {
    const auto [down, across] = step.grids[image];
    for (int64_t token = 0; token < down * across; ++token) add({10 * image, token / across, token % across, 0});
  }
  std::vector<float> positions(all.begin() + first * coordinates, all.begin() + end * coordinates);
  const HostTensor table = HostTensor::from(DType::f32, {1, end - first, coordinates}, std::move(positions));
  const std::string name = fmt::format("positions {} {} {}", first, end, step.grids[0].across);
  return nn::Rotary::by_axis(step.tokens.graph().tensor(name, table), c.axes, c.theta);
}

class Transformer {
 public:
  Transformer(const Step& step, const TransformerConfig& config)
      : step_(step),
        c_(config),
        text_rows_(step.text.dim(1)),
        rows_(text_rows_ + step.tokens.dim(1)),
        stream_rotary_{rotary(step, 0, text_rows_, config), rotary(step, text_rows_, rows_, config)},
        rotary_(rotary(step, 0, rows_, config)) {}

  [[nodiscard]] Value velocity(const Weights& w) const {
    Streams streams{dense(step_.text, w / "context_embedder", c_.width(), c_),
                    dense(step_.tokens, w / "x_embedder", c_.width(), c_)};
    for (int64_t i = 0; i < c_.double_blocks; ++i) streams = double_block(streams, w / "transformer_blocks" / i, i);
    Value x = concat({streams[0], streams[1]}, 1);
    for (int64_t i = 0; i < c_.single_blocks; ++i) x = single_block(x, w / "single_transformer_blocks" / i, i);
    x = slice(x, 1, text_rows_, text_rows_ + step_.grids[0].down * step_.grids[0].across);
    // Here alone the scale comes before the shift.
    const Value h = modulated(x, part(kLastModulation, 1), part(kLastModulation, 0));
    return dense(h, w / "proj_out", c_.token_width, c_);
  }

 private:
  using Streams = std::array<Value, 2>;  // The text's and the image's.
  using Heads = std::array<Value, 3>;    // Queries, keys and values.

  [[nodiscard]] Value part(const std::string& modulation, int64_t index) const {
    const Value steps = slice(step_.modulations.at(modulation), -1, index * c_.width(), (index + 1) * c_.width());
    return choose(steps, step_.index);
  }

  [[nodiscard]] Value modulated(Value x, Value shift, Value scale) const {
    const Value normal = nn::layer_norm(x, c_.epsilon);
    return normal * scale + normal + shift;
  }

  // `project` gives the queries for 0, the keys for 1 and the values for 2.
  [[nodiscard]] Heads heads(const auto& project, const Weights& w, const Stream& names,
                            const nn::Rotary& rotary) const {
    const auto rotated = [&](Value x, const char* norm) {
      return rotary.rotate(nn::rms_norm(x, w / norm, c_.epsilon, c_.head_dim));
    };
    return {rotated(project(0), names.query_norm), rotated(project(1), names.key_norm), project(2)};
  }

  [[nodiscard]] Heads own_heads(Value h, const Weights& w, const Stream& names, const nn::Rotary& rotary) const {
    return heads([&](int64_t i) { return dense(h, w / names.qkv.at(i), c_.width(), c_); }, w, names, rotary);
  }

  // FLUX.2's MLP, whose gates and values are the last rows of `matrix`.
  [[nodiscard]] Value gated(Value h, Value matrix) const {
    const int64_t first = matrix.dim(0) - 2 * c_.hidden;
    const Value gate = silu(matmul(h, slice(matrix, 0, first, first + c_.hidden)));
    return gate * matmul(h, slice(matrix, 0, first + c_.hidden, matrix.dim(0)));
  }

  [[nodiscard]] Value mlp(Value h, const Weights& w) const {
    if (!c_.is_flux2())
      return nn::linear(gelu_tanh(nn::linear(h, w / "net.0.proj", c_.hidden)), w / "net.2", c_.width());
    return nn::project(gated(h, (w / "linear_in").weight({2 * c_.hidden, c_.width()})), w / "linear_out", c_.width());
  }

  [[nodiscard]] Streams double_block(Streams x, const Weights& w, int64_t block) const {
    const Graph::Scope scope(x[0].graph(), "double");
    const auto part_of = [&](size_t s, int64_t index) {
      return part(double_modulation(block, kStreams[s], c_), index);
    };
    std::array<Heads, 2> own;
    for (size_t s = 0; s < x.size(); ++s) {
      own[s] = own_heads(modulated(x[s], part_of(s, 0), part_of(s, 1)), w / "attn", kStreams[s], stream_rotary_[s]);
    }
    const auto joined = [&](size_t i) { return concat({own[0][i], own[1][i]}, 1); };
    const Value both = attention(joined(0), {{joined(1), joined(2)}}, c_.head_dim);
    for (size_t s = 0; s < x.size(); ++s) {
      const Value attended = s == 0 ? slice(both, 1, 0, text_rows_) : slice(both, 1, text_rows_, rows_);
      x[s] = x[s] + dense(attended, w / "attn" / kStreams[s].out, c_.width(), c_) * part_of(s, 2);
      x[s] = x[s] + mlp(modulated(x[s], part_of(s, 3), part_of(s, 4)), w / kStreams[s].mlp) * part_of(s, 5);
    }
    return x;
  }

  [[nodiscard]] Value single_block(Value x, const Weights& w, int64_t block) const {
    const Graph::Scope scope(x.graph(), "single");
    const std::string modulation = single_modulation(block, c_);
    const int64_t width = c_.width();
    const Value h = modulated(x, part(modulation, 0), part(modulation, 1));
    Value hidden;
    Heads qkv;
    if (c_.is_flux2()) {
      const Value matrix = (w / "attn.to_qkv_mlp_proj").weight({3 * width + 2 * c_.hidden, width});
      hidden = gated(h, matrix);
      const auto project = [&](int64_t i) { return matmul(h, slice(matrix, 0, i * width, (i + 1) * width)); };
      qkv = heads(project, w / "attn", kImage, rotary_);
    } else {
      qkv = own_heads(h, w / "attn", kImage, rotary_);
      hidden = gelu_tanh(nn::linear(h, w / "proj_mlp", c_.hidden));
    }
    const Value both = concat({attention(qkv[0], {{qkv[1], qkv[2]}}, c_.head_dim), hidden}, -1);
    return x + dense(both, w / (c_.is_flux2() ? "attn.to_out" : "proj_out"), width, c_) * part(modulation, 2);
  }

  const Step& step_;
  const TransformerConfig& c_;
  int64_t text_rows_;
  int64_t rows_;
  std::array<nn::Rotary, 2> stream_rotary_;
  nn::Rotary rotary_;
};

}  // namespace

Modulations modulate(const Conditions& given, nn::WeightSource& source, const TransformerConfig& config) {
  const Weights w = Weights(given.timesteps.graph(), source) / "transformer";
  const auto embed = [&](Value x, const char* name) {
    const Weights own = w / (config.is_flux2() ? "time_guidance_embed" : "time_text_embed") / name;
    return dense(silu(dense(x, own / "linear_1", config.width(), config)), own / "linear_2", config.width(), config);
  };
  Value sum = embed(given.timesteps, "timestep_embedder");
  if (config.embeds_guidance) sum = sum + embed(given.guidance_embedding, "guidance_embedder");
  if (!config.is_flux2()) sum = sum + embed(given.pooled, "text_embedder");

  Modulations modulations;
  const auto add = [&, active = silu(sum)](const std::string& name, int64_t parts) {
    modulations[name] = dense(active, w / name / "linear", parts * config.width(), config);
  };
  for (int64_t block = 0; block < config.double_blocks; ++block) {
    for (const Stream& stream : kStreams) add(double_modulation(block, stream, config), 6);
  }
  for (int64_t block = 0; block < config.single_blocks; ++block) add(single_modulation(block, config), 3);
  add(kLastModulation, 2);
  return modulations;
}

Value velocity(const Step& step, nn::WeightSource& source, const TransformerConfig& config) {
  return Transformer(step, config).velocity(Weights(step.tokens.graph(), source) / "transformer");
}

}  // namespace tachy::flux
