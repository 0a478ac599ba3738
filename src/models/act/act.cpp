#include "models/act/act.h"

#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "nn/layers.h"

namespace tachy::act {
namespace {

using nn::Weights;

constexpr float kEpsilon = 1e-5F;

// Positions join the queries and keys of every layer, and never the values.
struct Sequence {
  Value tokens;     // [batch, rows, width]
  Value positions;  // [rows, width]
};

Value zeros(Graph& graph, const Shape& shape) {
  return graph.tensor("zeros " + to_string(shape),
                      HostTensor::from(DType::f32, shape, std::vector<float>(element_count(shape))));
}

// Half of the columns hold sines and cosines of a pixel's row, and half of its column. Each side is one turn.
Value image_positions(Graph& graph, int64_t rows, int64_t columns, int64_t width) {
  const int64_t half = width / 2;
  std::vector<float> table;
  const auto add_waves = [&](int64_t place, int64_t side) {
    const double angle = 2 * std::numbers::pi * (place + 1) / (side + 1e-6);
    for (int64_t i = 0; i < half; ++i) {
      const double phase = angle / std::pow(1e4, static_cast<double>(i - i % 2) / half);
      table.push_back(static_cast<float>(i % 2 == 0 ? std::sin(phase) : std::cos(phase)));
    }
  };
  for (int64_t pixel = 0; pixel < rows * columns; ++pixel) {
    add_waves(pixel / columns, rows);
    add_waves(pixel % columns, columns);
  }
  return graph.tensor(fmt::format("image positions {} {}", rows, columns),
                      HostTensor::from(DType::f32, {rows * columns, width}, std::move(table)));
}

// The latent, which is zero outside training; the states; and each camera's features.
Sequence embed(Graph& graph, const Inputs& in, const Weights& w, const Config& c) {
  const Graph::Scope scope(graph, "vision");
  std::vector tokens{nn::linear(zeros(graph, {in.batch, 1, c.latent_width}), w / "encoder_latent_input_proj", c.width)};
  if (in.state) tokens.push_back(nn::linear(*in.state, w / "encoder_robot_state_input_proj", c.width));
  if (in.environment) tokens.push_back(nn::linear(*in.environment, w / "encoder_env_state_input_proj", c.width));
  std::vector positions{cast((w / "encoder_1d_feature_pos_embed").weight({std::ssize(tokens), c.width}), DType::f32)};
  for (const Value images : in.images) {
    const Value features = nn::resnet(images, w / "backbone", c.backbone, nn::Modules::named);
    const Value rows = reshape(features, {in.batch, row_count(features.shape()) / in.batch, features.dim(3)});
    tokens.push_back(nn::convolution(rows, w / "encoder_img_feat_input_proj", c.width, {1, 1}));
    positions.insert(positions.end(), images.dim(0) / in.batch,
                     image_positions(graph, features.dim(1), features.dim(2), c.width));
  }
  return {concat(tokens, 1), concat(positions, 0)};
}

Value attend(const Sequence& from, const Sequence& to, const Weights& w, const Config& c) {
  const Value queries = nn::linear(from.tokens + from.positions, w / "q_proj", c.width);
  const Value keys = nn::linear(to.tokens + to.positions, w / "k_proj", c.width);
  const Value values = nn::linear(to.tokens, w / "v_proj", c.width);
  return nn::linear(attention(queries, {{keys, values}}, c.width / c.heads), w / "out_proj", c.width);
}

// A layer of the encoder or, given the encoder's result, of the decoder.
Value layer(Sequence own, const std::optional<Sequence>& memory, const Weights& w, const Config& c) {
  Value x = own.tokens;
  int norms = 0;
  const auto add = [&](const auto& sublayer) {
    const Weights norm = w / fmt::format("norm{}", ++norms);
    x = c.pre_norm ? x + sublayer(nn::layer_norm(x, norm, kEpsilon)) : nn::layer_norm(x + sublayer(x), norm, kEpsilon);
  };
  add([&](Value h) { return attend({h, own.positions}, {h, own.positions}, w / "self_attn", c); });
  if (memory) add([&](Value h) { return attend({h, own.positions}, *memory, w / "multihead_attn", c); });
  add([&](Value h) {
    h = nn::linear(h, w / "linear1", c.hidden);
    return nn::linear(c.gelu ? gelu_erf(h) : maximum(h, 0), w / "linear2", c.width);
  });
  return x;
}

Sequence encode(Sequence x, const Weights& w, const Config& c) {
  const Graph::Scope scope(x.tokens.graph(), "encoder");
  for (int64_t i = 0; i < c.encoder_depth; ++i) x.tokens = layer(x, {}, w / "layers" / i, c);
  if (c.pre_norm) x.tokens = nn::layer_norm(x.tokens, w / "norm", kEpsilon);
  return x;
}

}  // namespace

Value predict(Graph& graph, const Inputs& inputs, nn::WeightSource& weights, const Config& c, int64_t chunk,
              int64_t action_width) {
  const Weights w = Weights(graph, weights) / "model";
  const Sequence memory = encode(embed(graph, inputs, w, c), w / "encoder", c);

  // The decoder starts from zeros, so all before its first cross-attention is computed at load.
  const Graph::Scope scope(graph, "decoder");
  Sequence x{zeros(graph, {inputs.batch, chunk, c.width}), (w / "decoder_pos_embed").weight({chunk, c.width})};
  for (int64_t i = 0; i < c.decoder_depth; ++i) x.tokens = layer(x, memory, w / "decoder.layers" / i, c);
  return nn::linear(nn::layer_norm(x.tokens, w / "decoder.norm", kEpsilon), w / "action_head", action_width);
}

}  // namespace tachy::act
