// DINOv2 as Meta's own code runs it, which names its weights and stretches its positions unlike transformers.
#include <algorithm>

#include "core/blends.h"
#include "models/da3/da3.h"
#include "nn/layers.h"
#include "nn/transformer/encoder.h"

namespace tachy::da3 {
namespace {

constexpr int64_t kGrid = 37;  // Positions are stored for this many patches down and across.

Value normalised(Value levels) {
  const int64_t length = levels.dim(2) * 3;
  const auto by_channel = [&](const std::vector<float>& row) {
    return tile(nn::constant(levels.graph(), row), length);
  };
  const Value rows = reshape(levels, {levels.dim(1), length}) / 255;
  return reshape((rows - by_channel({0.485F, 0.456F, 0.406F})) / by_channel({0.229F, 0.224F, 0.225F}), levels.shape());
}

// Stretches the last axis, and puts it first. The reference adds 0.1 to the size that it scales by.
Value stretched(Value x, int64_t size) {
  const std::vector<Blend> blends = cubic_blends(kGrid, size, kGrid / (static_cast<double>(size) + 0.1));
  std::vector<float> matrix(size * kGrid);
  for (int64_t i = 0; i < size; ++i) std::ranges::copy(blends[i].weights, &matrix[i * kGrid + blends[i].first]);
  const Value filter = x.graph().tensor(fmt::format("positions stretched to {}", size),
                                        HostTensor::from(DType::f32, {size, kGrid}, std::move(matrix)));
  return permute(matmul(cast(x, DType::f32), filter), {2, 0, 1});
}

Value embed(Value images, const nn::Weights& w, int64_t width) {
  const int64_t down = images.dim(1) / kPatch;
  const int64_t across = images.dim(2) / kPatch;
  const Value positions = w.parameter("pos_embed", {1, 1 + kGrid * kGrid, width});
  Value grid = reshape(slice(positions, 1, 1, positions.dim(1)), {kGrid, kGrid, width});
  if (down != kGrid || across != kGrid) grid = stretched(stretched(permute(grid, {2, 0, 1}), across), down);
  const Value first = w.parameter("cls_token", {1, 1, width}) + slice(positions, 1, 0, 1);
  const Value patches = nn::embed_patches(images, w / "patch_embed.proj", kPatch, width);
  return concat({first, patches + reshape(grid, {down * across, width})}, 1);
}

}  // namespace

Features encode(Value levels, const nn::Weights& w, const Config& c) {
  const nn::EncoderLayer layer{
      .epsilon = 1e-6F,
      .attention =
          {.head_dim = kHeadDim, .norm = "norm1", .out = "attn.proj", .scale = "ls1.gamma", .fused = "attn.qkv"},
      .mlp = {.hidden = 4 * c.width, .activation = Fn::gelu_erf, .norm = "norm2", .scale = "ls2.gamma"}};
  const Graph::Scope scope(levels.graph(), "vision");
  const Shape grid{levels.dim(1) / kPatch, levels.dim(2) / kPatch, c.width};
  Value x = embed(normalised(levels), w, c.width);
  Features features;
  for (int64_t i = 0, level = 0; i < c.layers; ++i) {
    x = nn::encoder_layer(x, w / "blocks" / i, layer);
    if (std::ranges::count(c.taps, i) == 0) continue;
    // Unlike the layers' norms, the last has torch's default epsilon.
    features.at(level++) = nn::layer_norm(reshape(slice(x, 1, 1, x.dim(1)), grid), w / "norm", 1e-5F);
  }
  return features;
}

}  // namespace tachy::da3
