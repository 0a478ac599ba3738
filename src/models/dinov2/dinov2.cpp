#include "models/dinov2/dinov2.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "nn/encoder.h"
#include "nn/layers.h"

namespace tachy::dinov2 {
namespace {

// The matrix [to, from] of torch's bicubic `interpolate` along one axis, without aligned corners or antialiasing.
Value bicubic(Graph& graph, int64_t from, int64_t to) {
  constexpr double kA = -0.75;
  std::vector<float> matrix(to * from);
  for (int64_t row = 0; row < to; ++row) {
    const double centre = static_cast<double>((2 * row + 1) * from) / static_cast<double>(2 * to) - 0.5;
    const auto left = static_cast<int64_t>(std::floor(centre));
    for (int64_t tap = left - 1; tap <= left + 2; ++tap) {
      const double d = std::abs(centre - static_cast<double>(tap));
      const double share = d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
      matrix[row * from + std::clamp<int64_t>(tap, 0, from - 1)] += static_cast<float>(share);
    }
  }
  return graph.tensor(fmt::format("bicubic {} to {}", from, to),
                      HostTensor::from(DType::f32, {to, from}, std::move(matrix)));
}

// The class token and the patches, each with its position. The stored positions are stretched over the image.
Value embed(Value images, const nn::Weights& w, const Config& c) {
  Graph& graph = images.graph();
  const Value positions = cast(w.parameter("position_embeddings", {1, 1 + c.grid * c.grid, c.width}), DType::f32);
  const Value first = w.parameter("cls_token", {1, 1, c.width}) + slice(positions, 1, 0, 1);
  Value grid = reshape(slice(positions, 1, 1, positions.dim(1)), {c.grid, c.grid, c.width});
  for (const int64_t axis : {1, 2}) {
    grid = matmul(permute(grid, {1, 2, 0}), bicubic(graph, c.grid, images.dim(axis) / c.patch));
  }
  const Value patches = nn::embed_patches(images, w / "patch_embeddings.projection", c.patch, c.width);
  const Value placed = patches + reshape(permute(grid, {1, 2, 0}), {patches.dim(1), c.width});
  return concat({concat(std::vector(images.dim(0), first), 0), placed}, 1);
}

}  // namespace

Value tokens(Value images, nn::WeightSource& weights, const Config& config) {
  if (images.rank() != 4 || images.dim(1) % config.patch != 0 || images.dim(2) % config.patch != 0) {
    throw Error("DINOv2: the images are {}; expected [n, height, width, 3] with sides that are multiples of {}",
                to_string(images.shape()), config.patch);
  }
  const nn::EncoderLayer layer{.epsilon = config.epsilon,
                               .attention = {.head_dim = config.width / config.heads,
                                             .norm = "norm1",
                                             .queries = "attention.attention.query",
                                             .keys = "attention.attention.key",
                                             .values = "attention.attention.value",
                                             .out = "attention.output.dense",
                                             .scale = "layer_scale1.lambda1"},
                               .mlp = {.hidden = config.hidden,
                                       .activation = Fn::gelu_erf,
                                       .norm = "norm2",
                                       .up = "mlp.fc1",
                                       .down = "mlp.fc2",
                                       .scale = "layer_scale2.lambda1"}};
  const nn::Weights w(images.graph(), weights);
  const Graph::Scope scope(images.graph(), "vision");
  Value x = embed(images, w / "embeddings", config);
  for (int64_t i = 0; i < config.depth; ++i) {
    x = nn::encode(x, w / "encoder.layer" / i, layer);
    x.graph().tap(fmt::format("vision.{}", i), x);
  }
  return nn::layer_norm(x, w / "layernorm", config.epsilon);
}

}  // namespace tachy::dinov2
